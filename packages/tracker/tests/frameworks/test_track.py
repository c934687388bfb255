import copy
import gc
import threading
import tracemalloc
import weakref

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack
from torch.utils.checkpoint import checkpoint

from stepscope.core import StepscopeError
from stepscope.tracker import track
from stepscope.tracker._torch import ranges


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Tanh())

    def forward(self, x):
        return self.body(x).sin()

    def training_step(self, x):
        return self.body(x)


def only(graph, op, phase="forward"):
    [found] = [each for each in graph if (each.op, each.phase) == (op, phase)]
    return found


@pytest.mark.parametrize("given", [True, False])
def test_records_forward_and_backward_with_module_line_and_options(given, line, options):
    model = Net()
    with track(model if given else None) as graph:
        options["amp"] = 0.3
        y = model(torch.randn(3, 4))
        options.clear()
        y.sum().backward()
    tanh, total = only(graph, "tanh"), only(graph, "sum")
    assert (tanh.module, tanh.shape) == ("body.3", (3, 4))
    assert (tanh.dtype, tanh.device) == ("float32", "cpu")
    assert (line(tanh), tanh.options) == ("return self.body(x).sin()", {"amp": 0.3})
    assert (only(graph, "sin").module, total.module, total.options) == ("", None, {})
    back = only(graph, "tanh_backward", "backward")
    assert (back.module, back.location, back.options) == ("body.3", tanh.location, {"amp": 0.3})


def test_paths_start_at_the_model_whose_method_runs():
    with track() as graph:
        Net().training_step(torch.randn(3, 4))
    assert only(graph, "tanh").module == "body.3"


def test_paths_stay_those_of_the_model_given_when_it_is_wrapped():
    with track(model := Net()) as graph:
        nn.Sequential(model)(torch.randn(3, 4))
    assert only(graph, "tanh").module == "body.3"


def test_a_module_that_is_added_late_or_belongs_to_none_gets_a_path():
    shared = nn.ReLU()

    class Borrow(nn.Module):
        def forward(self, x):
            return shared(x)

    with track(model := nn.Sequential(Borrow(), Borrow())) as graph:
        model.append(nn.Tanh())(torch.ones(1))
    assert [each.module for each in graph] == [None, "0.ReLU", "1.ReLU", "2"]


def test_only_the_branch_taken_is_recorded():
    with track() as graph:
        x = torch.ones(2)
        x.sin() if x.sum() > 0 else x.cos()
    assert [each.op for each in graph] == ["ones", "sum", "gt", "item", "sin"]
    assert len(graph) == 5


def test_autocast_shows_in_the_dtypes():
    with track() as graph, torch.autocast("cpu", torch.bfloat16):
        nn.Linear(4, 4)(torch.ones(2, 4))
    assert only(graph, "addmm").dtype == "bfloat16"


@pytest.mark.parametrize("reentrant", [True, False])
def test_checkpointing_recomputes_in_the_same_modules(reentrant):
    model = Net()
    with track(model) as graph:
        x = torch.randn(3, 4, requires_grad=True)
        checkpoint(model, x, use_reentrant=reentrant).sum().backward()
    tanhs = [(each.module, each.phase) for each in graph if each.op.startswith("tanh")]
    assert tanhs == [("body.3", "forward")] * 2 + [("body.3", "backward")]


@pytest.mark.parametrize("kind", ["net", "gpt2"])
def test_results_are_bit_identical(kind, gpt2):
    def train(model):
        torch.manual_seed(1)
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(2):
            y = model(torch.randn(5, 4)) if kind == "net" else model(torch.randint(50, (2, 6)))[0]
            y.square().mean().backward()
            optimizer.step()
        return [y, *model.state_dict().values(), torch.get_rng_state()]

    model = Net() if kind == "net" else gpt2()
    plain = train(copy.deepcopy(model))
    with track(model):
        tracked = train(model)
    assert all(torch.equal(a, b) for a, b in zip(plain, tracked, strict=True))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.autograd.grad(x.requires_grad_().prod(), x)[0],
        torch.linalg.svdvals,
        torch.linalg.eigvalsh,
    ],
)
def test_what_torch_computes_otherwise_under_a_mode_is_equal_but_for_rounding(function):
    x = torch.randn(7, 7, dtype=torch.float64)
    plain = function(x)
    with track():
        tracked = function(x)
    torch.testing.assert_close(tracked, plain, atol=0, rtol=1e-11)


def test_holds_no_tensor_storage_or_module():
    with track() as graph:
        model = Net()
        y = model(torch.randn(3, 4))
        y.sum().backward()
        watched = [weakref.ref(it) for it in (y, y.untyped_storage(), model, *model.parameters())]
        del y, model
        assert [ref() for ref in watched] == [None] * len(watched)
    assert len(graph) > 20


def test_a_node_takes_at_most_500_bytes():
    x = torch.ones(2, requires_grad=True)
    with track() as graph:
        (x * 2).sum().backward()
        tracemalloc.start()
        for _ in range(300):
            (x * 2).sin().sum().backward()
        gc.collect()
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert size / len(graph) < 500


def test_a_long_chain_is_searched_and_freed_with_no_recursion():
    with track() as graph:
        x = torch.zeros(1).log()
        for _ in range(5000):
            x = x + 1
    assert len(graph.find_nan(x).chain) == 5001


def test_torch_is_as_it_was_even_after_an_error():
    before = dict(vars(nn.Module))
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"), track(), track():
        Net()(torch.ones(2, 7))
    assert dict(vars(nn.Module)) == before
    assert _get_current_dispatch_mode_stack() == []
    assert torch.autograd.is_multithreading_enabled()


def test_compiled_code_runs_eagerly_inside_and_still_compiles_after():
    compiled = []
    model = torch.compile(Net(), backend=lambda graph, _: compiled.append(graph) or graph.forward)
    with track() as graph:
        model(torch.randn(3, 4))
    assert (only(graph, "tanh").module, compiled) == ("_orig_mod.body.3", [])
    model(torch.randn(3, 4))
    assert len(compiled) == 1


def test_the_weights_that_a_branch_of_cond_uses_get_their_gradients():
    layer, x = nn.Linear(3, 3), torch.ones(3, requires_grad=True)

    def gradients():
        y = torch.cond(x.sum() > 0, lambda x: layer(x) * 2, lambda x: x.cos(), (x,))
        return torch.autograd.grad(y.sum(), [x, layer.weight])

    with track() as graph:
        tracked = gradients()
        torch.compile(lambda x: x.tanh(), backend=lambda *_: 1 / 0)(x)
    assert all(map(torch.equal, tracked, gradients()))
    assert only(graph, "cond").shape == only(graph, "tanh").shape


def test_other_threads_are_left_alone():
    model = Net()
    with track() as graph:
        (thread := threading.Thread(target=lambda: model(torch.ones(2, 4)))).start()
        thread.join()
    assert len(graph) == 0


ODD = {
    "sparse": lambda: torch.eye(3).to_sparse() * 2,
    "csr": lambda: torch.eye(3).to_sparse_csr() @ torch.ones(3, 3),
    "meta": lambda: torch.ones(3, device="meta").log()[1:],
    "empty": lambda: torch.ones(0, 3).log().t() + 1,
    "complex": lambda: torch.fft.fft(torch.ones(4)).conj() * torch.ones(4, dtype=torch.cfloat),
    "negative": lambda: torch.ones(4, dtype=torch.cfloat).conj().imag + 1,
    "integer": lambda: torch.arange(4) // 2 > 0,
    "unsigned": lambda: torch.ones(3).to(torch.uint16),
    "float8": lambda: torch.ones(3).to(torch.float8_e4m3fn),
    "quantized": lambda: torch.quantize_per_tensor(torch.ones(3), 0.1, 0, torch.qint8),
    "mkldnn": lambda: torch.ones(2, 2).to_mkldnn() * 2,
    "nested": lambda: torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]) * 2,
    "jagged": lambda: torch.nested.nested_tensor([torch.ones(2)] * 2, layout=torch.jagged) * 2,
    "resized": lambda: torch.add(torch.ones(3), 1, out=torch.empty(0)).resize_(2).unsqueeze_(0),
    "vmap": lambda: torch.vmap(torch.func.grad(lambda x: x.sin().sum()))(torch.ones(2, 3)),
    "jvp": lambda: torch.func.jvp(lambda x: x * torch.ones(2), *[(torch.ones(2),)] * 2)[1],
    "cond": lambda: torch.cond(torch.tensor(True), torch.sin, torch.cos, (torch.ones(2),)),
    "inference": torch.inference_mode()(
        lambda: torch.ones(2, 3).t().reshape(6).to(torch.half).add_(1)
    ),
    "lazy": lambda: nn.LazyLinear(2)(torch.ones(1, 3)),
    "lstm": lambda: nn.LSTM(2, 2)(torch.ones(3, 1, 2))[0],
}


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ODD)
def test_odd_tensors_break_nothing(kind, tmp_path):
    with track() as graph:
        result = ODD[kind]()
    assert graph.find_nan(result) is None
    assert "->" in graph.draw(tmp_path / "g.dot", of=result).read_text(encoding="utf-8")


def test_a_tensor_whose_storage_was_freed_is_not_read():
    with track() as graph:
        x = torch.ones(1000)
        x.untyped_storage().resize_(0)
    assert graph.find_nan(x) is None


def test_a_failure_to_record_does_not_break_the_program(monkeypatch):
    monkeypatch.setattr(ranges, "_numbers", lambda tensor: 1 / 0)
    with track() as graph:
        y = nn.ReLU()(torch.ones(2)) + 1
    assert y.tolist() == [2, 2]
    for question in len, iter, lambda graph: graph.find_nan(y):
        with pytest.raises(StepscopeError, match="stopped early: ZeroDivisionError"):
            question(graph)
    assert "stopped early" in repr(graph)


def test_other_modes_see_none_of_the_checks():
    seen = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op.__name__)
            return op(*args, **kwargs or {})

    with Watch(), track() as graph:
        graph.find_nan(torch.ones(2).log())
    assert seen == ["ones.default", "log.default"]


def test_an_asynchronous_device_is_read_once_and_not_for_each_operation(asynchronous):
    with torch.profiler.profile(acc_events=True) as profile, track() as graph:
        x = torch.zeros(3).log()
        for _ in range(20):
            x = x + 1
    names = [event.name for event in profile.events()]
    assert names.count("aten::aminmax") == 22
    assert "aten::item" not in names
    assert graph.find_nan(x).op == "log"


@pytest.mark.gpu
def test_checks_do_not_synchronise_a_gpu():
    x = torch.zeros(3, device="cuda", requires_grad=True)
    with track() as graph:
        torch.cuda.set_sync_debug_mode("error")
        try:
            x.sqrt().sum().backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert graph.find_nan(x.grad).op == "sqrt"


def test_wrong_arguments_are_named():
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module, not str"), track("net"):
        pass
    with track() as graph, track(check_nan=False) as unchecked:
        x = torch.ones(2)
    with pytest.raises(TypeError, match="expected a tensor, not float"):
        graph.find_nan(1.0)
    with pytest.raises(TypeError, match="unpack them"):
        graph.find_nan(x, (each for each in [x]))
    with pytest.raises(TypeError, match="needs the tensors"):
        graph.find_nan()
    with pytest.raises(StepscopeError, match="check_nan=True"):
        unchecked.find_nan(x)
