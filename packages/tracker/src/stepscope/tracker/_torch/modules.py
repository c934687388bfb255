"""Which module is running, and what it and its weights are called."""

import weakref
from collections.abc import Container
from types import FrameType

import torch
from torch import nn

from stepscope.tracker._model.history import Call, Name, Spec
from stepscope.tracker._torch import internals

_UNNAMED_WEIGHT = Name("weight")


class Modules:
    """Paths come from the model given, or else from the outermost module that is called."""

    def __init__(self, model: nn.Module | None) -> None:
        self.call: Call | None = None
        self._running: list[nn.Module] = []
        self._paths: weakref.WeakKeyDictionary[nn.Module, str] = weakref.WeakKeyDictionary()
        self._state: dict[int, tuple[weakref.ref[nn.Module], str, Name]] = {}
        self._given: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        if model is not None:
            self._adopt(model, "", self._given)
            self._given.update(model.modules())

    def enter(self, module: nn.Module, caller: FrameType) -> None:
        kind, path = _kind(module), self._paths.get(module)
        if path is None and self.call is None:
            self._adopt(_owner(module, caller), "", self._given)
        elif path is None and self.call is not None:
            # It was added lately, or is no part of the module that calls it.
            if self._running[-1] in self._paths:
                self._adopt(self._running[-1], self.call.path, self._paths)
            wraps_its_like = kind == self.call.kind and self._running[-1] not in self._paths
            path = self.call.path if wraps_its_like else f"{self.call.path}.{kind}".lstrip(".")
        self.call = Call(self._paths.get(module, path or ""), kind, self.call)
        self._running.append(module)

    def leave(self, result: Spec | None) -> None:
        if self.call is not None:
            self.call.result, self.call = result, self.call.parent
            self._running.pop()

    def name_of(self, tensor: torch.Tensor) -> Name | None:
        """None unless `tensor` is a parameter or a buffer."""
        if known := self._state.get(id(tensor)):
            owner, attribute, name = known
            if getattr(owner(), attribute, None) is tensor:  # Ids are reused.
                return name
        return _UNNAMED_WEIGHT if type(tensor) is nn.Parameter else None

    def _adopt(self, root: nn.Module, prefix: str, settled: Container[nn.Module]) -> None:
        for path, module in root.named_modules(prefix=prefix):
            if module in settled:
                continue
            self._paths[module] = path
            weights = module.named_parameters(path, recurse=False)
            buffers = module.named_buffers(path, recurse=False)
            named = [(tensor, Name("weight", name)) for name, tensor in weights]
            named += [(tensor, Name("buffer", name)) for name, tensor in buffers]
            for tensor, name in named:
                self._state[id(tensor)] = weakref.ref(module), name.path.rpartition(".")[2], name


def _kind(module: nn.Module) -> str:
    """The name of its class. Hugging Face's `kernels` wraps every function in one named `Func`."""
    name = type(module).__name__
    return str(getattr(module, "kernel_layer_name", name)) if name == "Func" else name


def _owner(module: nn.Module, caller: FrameType) -> nn.Module:
    """The model whose method, such as `training_step`, is calling `module`; else `module`."""
    code = caller.f_code
    if code.co_varnames[:1] == ("self",) and not code.co_filename.startswith(internals.FOLDER):
        owner = caller.f_locals.get("self")
        if isinstance(owner, nn.Module) and any(part is module for part in owner.modules()):
            return owner
    return module
