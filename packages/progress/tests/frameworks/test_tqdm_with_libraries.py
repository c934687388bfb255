"""The drop-in with real pandas, numpy and torch."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils.data import DataLoader
from tqdm.auto import tqdm as real

from stepscope.progress import tqdm, trange

pytestmark = pytest.mark.usefixtures("one_clock")
TABLE = pd.DataFrame({"a": [1, 1, 2, 3], "b": [4.0, 5.0, 6.0, 7.0]})


@pytest.mark.parametrize(
    "call",
    [
        lambda: TABLE.progress_apply(sum, axis=1),
        lambda: TABLE["b"].progress_map(str),
        lambda: TABLE.groupby("a")["b"].progress_apply(len),
        lambda: TABLE["b"].rolling(2).progress_apply(max),
    ],
)
def test_pandas(out, other_out, call):
    tqdm.pandas(desc="rows", file=out)
    ours = call()
    real.pandas(desc="rows", file=other_out)
    assert ours.equals(call())
    assert out.frames == other_out.frames[-1:]


def test_numpy_values_look_as_in_tqdm(out, other_out):
    for kind, file in ((tqdm, out), (real, other_out)):
        with kind(total=np.int64(4), file=file) as progress:
            progress.update(np.int64(2))
            progress.set_postfix(a=np.float32(0.123456), b=np.arange(2), c=np.array(0.123456))
    assert out.frames == other_out.frames[-1:]


def test_a_tensor_is_not_touched_between_frames(out, clock):
    class Calls(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            names.append(function.__name__)
            return function(*args, **kwargs or {})

    names, loss = [], torch.tensor(0.25, requires_grad=True) * 1
    with Calls():
        for _ in (progress := trange(64, file=out, mode="bar", mininterval=1)):
            progress.set_postfix(loss=loss)
            clock.advance(1 / 16)
    assert [name for name in names if name != "__get__"] == ["tolist"] * 4
    assert out.frames[-1].endswith("loss=0.25]")


def test_a_shuffled_loader_gives_the_order_that_it_gives_without_a_bar(out):
    orders = []
    for wrap in (iter, lambda loader: tqdm(loader, file=out)):
        torch.manual_seed(0)
        orders.append([int(item) for item in wrap(DataLoader(range(20), shuffle=True))])
    assert orders[0] == orders[1]
