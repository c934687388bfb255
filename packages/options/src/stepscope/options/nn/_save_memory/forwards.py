"""What runs in place of the `forward` of the model, its head and its MLPs."""

import functools
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from stepscope.core import StepscopeError
from stepscope.options._registry import REGISTRY
from stepscope.options.nn._chunked import run_in_chunks
from stepscope.options.nn._request import read_request
from stepscope.options.nn._save_memory.deferred import defer, in_autograd_function
from stepscope.options.nn._save_memory.head_call import HeadCall
from stepscope.options.nn._save_memory.hooks import has_backward_hooks, has_hooks_inside
from stepscope.options.nn._save_memory.replacement import Replacement, replacement_of


@functools.cache
def _warn_once(message: str) -> None:
    REGISTRY.get("logger").warning("save_memory: %s", message)


def _warn(message: str) -> None:
    if not torch.compiler.is_compiling():
        _warn_once(message)


def takes_tokens(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a call has only positional tensors, each with a row for each of the same tokens."""
    return (
        len(args) > 0
        and not kwargs
        and all(isinstance(each, Tensor) and each.dim() > 1 for each in args)
        and all(each.shape[:-1] == args[0].shape[:-1] for each in args)
    )


def _state(block: nn.Module) -> list[object]:
    """What changes with `eval()`, another adapter, or the end of a `functional_call`."""
    # FSDP puts plain tensors in place of the parameters, and may hide them in backward.
    weights = [weight for weight in block.parameters() if isinstance(weight, nn.Parameter)]
    modes = [module.training for module in block.modules()]
    return [*modes, *[(id(weight), weight.requires_grad) for weight in weights]]


class _Recomputed(Replacement):
    """The `forward` of a block that runs again during backward."""

    def repeatable(self) -> Callable[..., Any]:
        """The original `forward`, refusing to run once it would give another result."""
        if torch.compiler.is_compiling():
            return functools.partial(Replacement.original, self)
        state = _state(self.module)

        def forward(*args: Tensor) -> Any:
            if _state(self.module) != state:
                raise StepscopeError(
                    f"save_memory must run a {type(self.module).__name__} again as it ran in the "
                    "forward pass, but its training mode, weights or adapters have "
                    "changed since. Call backward, and read any logits, before that change."
                )
            return self.original(*args)

        return forward


class MlpForward(_Recomputed):
    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not takes_tokens(args, kwargs):
            return self.original(*args, **kwargs)
        # In training it never depends on the gradient mode: a reentrant checkpoint runs once
        # without gradients and once with, and other chunks would drop other units.
        inference = not (self.module.training or torch.is_grad_enabled())
        if inference and read_request(args[0].device).is_empty():
            return self.original(*args)
        if has_hooks_inside(self.module):
            _warn(f"a {type(self.module).__name__} runs whole while its layers have hooks.")
            return self.original(*args)
        return run_in_chunks(self.module, self.repeatable(), args[0], args[1:], {})


class HeadForward(_Recomputed):
    # A list only while the model runs with labels. A race between threads is harmless, as the
    # logits are right whether or not they are deferred.
    calls: list[HeadCall] | None = None

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        head, calls = self.module, self.calls
        if calls is None or len(args) != 1 or not takes_tokens(args, kwargs):
            return self.original(*args, **kwargs)
        if has_backward_hooks(head) or has_hooks_inside(head):
            return self.original(*args)
        is_linear = (
            self.previous is None
            and type(head).forward is nn.Linear.forward
            and type(head.weight) in (Tensor, nn.Parameter)
        )
        # A linear head has no modes, so its logits can still be read after `eval()`.
        call = HeadCall(head, self.original if is_linear else self.repeatable(), args[0], is_linear)
        calls.append(call)
        return defer(call)


def _refuse_to_replicate() -> NoReturn:
    raise StepscopeError(
        "A model under save_memory does not work with nn.DataParallel, which Trainer uses when one "
        "process sees several GPUs. Launch with torchrun, or make only one GPU visible."
    )


class ModelForward(Replacement):
    def __init__(self, module: nn.Module) -> None:
        super().__init__(module)
        names = list(self.__signature__.parameters)
        self._labels_at = names.index("labels") if "labels" in names else len(names)
        vars(module)["_replicate_for_data_parallel"] = _refuse_to_replicate

    def remove(self) -> None:
        super().remove()
        vars(self.module).pop("_replicate_for_data_parallel", None)

    def _head(self) -> HeadForward | None:
        """The head is looked up each time, as peft and `resize_token_embeddings` replace it."""
        model: Any = self.module
        head = model.get_output_embeddings()
        forward = None if head is None else replacement_of(head)
        if forward is None and (
            type(head) is nn.Linear or type(head).__module__.startswith("peft.")
        ):
            forward = HeadForward.install(head)
        return forward if isinstance(forward, HeadForward) else None

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        labels = args[self._labels_at] if len(args) > self._labels_at else kwargs.get("labels")
        if labels is None or in_autograd_function():
            return self.original(*args, **kwargs)
        output, chunked = self.run_deferring(args, kwargs)
        if not chunked:
            _warn(
                "the logits were computed in full. The head was replaced or has hooks, or "
                "something other than cross-entropy read its output during the forward pass."
            )
        return output

    def run_deferring(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, bool]:
        """The model's output, and whether it got its loss without the full logits."""
        head = self._head()
        if head is None:
            return self.original(*args, **kwargs), False
        calls: list[HeadCall] = []
        head.calls = calls
        try:
            output = self.original(*args, **kwargs)
        finally:
            head.calls = None
        for call in calls:
            call.end_forward()
        return output, bool(calls) and all(call.has_loss and not call.values for call in calls)
