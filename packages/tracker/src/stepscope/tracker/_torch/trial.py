"""Running a model once to see its structure, and leaving it as it was."""

import contextlib
import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch

from stepscope.tracker._model.history import Name, Value
from stepscope.tracker._torch.capture import Capture
from stepscope.tracker._torch.containers import tensors_in


class _Trial(Capture):
    """Puts each module in eval mode as it is met, since a function does not say which it calls."""

    def __init__(self, model: torch.nn.Module | None) -> None:
        super().__init__(model, check_nan=False)
        self._model = model
        self._was_training: dict[torch.nn.Module, bool] = {}

    def module_called(self, module: torch.nn.Module, caller: FrameType) -> None:
        if module not in self._was_training:
            self._stop_training(module)
        super().module_called(module, caller)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        mha = torch.backends.mha
        with torch.no_grad(), torch.random.fork_rng(devices=[]), contextlib.ExitStack() as undo:
            undo.callback(mha.set_fastpath_enabled, mha.get_fastpath_enabled())
            mha.set_fastpath_enabled(False)  # It would show a transformer layer as one operation.
            undo.callback(self._resume_training)
            if self._model is not None:
                self._stop_training(self._model)
            self.start()
            undo.callback(self.stop)
            yield

    def _stop_training(self, root: torch.nn.Module) -> None:
        for module in root.modules():
            self._was_training.setdefault(module, module.training)
            module.training = False

    def _resume_training(self) -> None:
        for module, training in self._was_training.items():
            module.training = training


def try_out(
    model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[list[Value], list[tuple[str, Value]]]:
    """All the values that ``model(*args, **kwargs)`` makes, and those it returns, by name."""
    owner = model.__self__ if inspect.ismethod(model) else model
    trial = _Trial(owner if isinstance(owner, torch.nn.Module) else None)
    recorder = trial.recorder
    for path, tensor in tensors_in(_by_name(model, args) | kwargs):
        recorder.value_of(tensor).name = Name("input", path)
    with trial.running():
        result = model(*args, **kwargs)
    with trial.reading():
        returned = [
            (path if path[:1].isalpha() else f"output {path}".strip(), value)
            for path, tensor in tensors_in(result)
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
