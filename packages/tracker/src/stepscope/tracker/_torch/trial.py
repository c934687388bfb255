"""Running a model once to see its structure, and leaving it as it was."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch

from stepscope.tracker._history import Name, Value
from stepscope.tracker._torch import internals
from stepscope.tracker._torch.capture import Capture


def try_out(
    model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[list[Value], list[tuple[str, Value]]]:
    """All the values that ``model(*args, **kwargs)`` makes, and those it returns, by name."""
    module = model if isinstance(model, torch.nn.Module) else None
    capture = Capture(module, check_nan=False)
    recorder = capture.recorder
    for path, tensor in internals.tensors_in(_by_name(model, args) | kwargs):
        recorder.value_of(tensor).name = Name("input", path)
    with torch.no_grad(), _undisturbed(module):
        capture.start()
        try:
            result = model(*args, **kwargs)
        finally:
            capture.stop()
    with capture.reading():
        returned = [
            (path if path[:1].isalpha() else f"output {path}".strip(), value)
            for path, tensor in internals.tensors_in(result)
            for value in recorder.values_in(tensor)[:1]
        ]
    return list(recorder.outputs), returned


def _by_name(model: Any, args: tuple[Any, ...]) -> dict[str, Any]:
    try:
        return dict(
            inspect.signature(getattr(model, "forward", model)).bind_partial(*args).arguments
        )
    except (TypeError, ValueError):  # It has no signature, or the call will say what is wrong.
        return {"input": args}


@contextlib.contextmanager
def _undisturbed(model: torch.nn.Module | None) -> Iterator[None]:
    modes = [(module, module.training) for module in (model.modules() if model is not None else ())]
    fast_path = torch.backends.mha.get_fastpath_enabled()
    # The fast path would show a whole transformer layer as one operation.
    torch.backends.mha.set_fastpath_enabled(False)
    for module, _ in modes:
        module.training = False
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
        for module, training in modes:
            module.training = training
