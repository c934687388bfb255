"""The tensor that stands for logits until something reads them."""

import traceback
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._compile import _disable_dynamo  # The public one imports the compiler, which is slow.
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from stepscope.core import StepscopeError
from stepscope.options.nn._save_memory.head_call import HeadCall, Step
from stepscope.options.nn._save_memory.hooks import comes_from
from stepscope.options.nn._save_memory.loss import chunked_cross_entropy

# These need no values.
_DESCRIPTIONS = frozenset(
    {"shape", "size", "ndim", "dim", "numel", "__len__", "dtype", "device", "layout"}
    | {"is_floating_point", "is_complex", "is_cuda", "is_cpu", "is_meta", "is_nested", "is_sparse"}
    | {"is_quantized", "grad_fn", "_base", "_version"}
)
_CASTS = frozenset({"float", "to", "contiguous"})
# With plain numbers as arguments, these treat each logit alone.
_ARITHMETIC = frozenset(
    {"mul", "__mul__", "__rmul__", "div", "__truediv__", "add", "__add__", "sub", "__sub__", "tanh"}
)
# These can rearrange the tokens and leave each token's logits together.
_RESHAPES = frozenset({"view", "reshape", "flatten"})
_GRADIENT_WATCHERS = frozenset({"register_hook", "retain_grad"})


def in_autograd_function() -> bool:
    """Whether a custom autograd function's `forward` is running. Only it turns this flag off."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._is_fwd_grad_enabled()
        or torch.is_inference_mode_enabled()
    )


class DeferredLogits(Tensor):
    """Has the shape and type of logits, but stores one number. Any use sees the real values."""

    _call: HeadCall
    _number: int
    # The hidden states, arranged as these logits are, and the steps that change the logits' values.
    _rows: Tensor
    _elementwise: tuple[Step, ...]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _handle(func, args, kwargs or {})

    @_disable_dynamo
    def _become_eager(self, _: object) -> None:
        with torch._C.DisableTorchFunctionSubclass():
            twin = Tensor._make_subclass(_EagerDeferredLogits, self)
            vars(twin).update(vars(self))
            torch.utils.swap_tensors(self, twin)  # type: ignore[no-untyped-call]

    # torch.compile makes an assignment to a tensor only after its graph has run.
    _leaves_the_graph = property(fset=_become_eager)


class _EagerDeferredLogits(DeferredLogits):
    """The kind that exists outside compiled code, which can neither make it nor look inside it.

    `__torch_dispatch__` serves `torch.tensor(logits)` and other callers in C++.
    """

    @classmethod
    @_disable_dynamo
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _handle(func, args, kwargs or {})

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        loses_gradient = torch.is_grad_enabled() and func is not torch.ops.aten.detach.default
        return _with_values(func, args, kwargs or {}, loses_gradient)


def _handle(func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    name, first = func.__name__, args[0] if args else None
    if name == "__get__":
        name = getattr(func.__self__, "__name__", "")
    if isinstance(first, DeferredLogits):
        call = first._call
        if name in _GRADIENT_WATCHERS and call.has_loss:
            return _watch_the_gradient(first, *args[1:], **kwargs)
        if name == "clone" and in_autograd_function() and _called_by_ddp():
            return _new(call, first._number, first._rows, first._elementwise)
        if not call.values:
            if name == "requires_grad":
                return call.requires_grad
            if name in _DESCRIPTIONS:
                with torch._C.DisableTorchFunctionSubclass():
                    return func(*args, **kwargs)
            result = _without_reading(first, func, name, args[1:], kwargs)
            if result is not None:
                return result
    return _with_values(func, args, kwargs, loses_gradient=in_autograd_function())


def _watch_the_gradient(logits: DeferredLogits, hook: object = None) -> None:
    # FSDP hooks each output, only to learn when backward begins.
    if not comes_from(hook, "torch.distributed"):
        raise StepscopeError(
            "Under save_memory, the loss's gradient for the logits exists only a chunk at a time, "
            "so it cannot be hooked or retained. Call the model without labels, and compute the "
            "loss from its logits."
        )
    logits._call.gradient_hooks.append((logits._number, hook))


def _with_values(func: Callable[..., Any], args: Any, kwargs: Any, loses_gradient: bool) -> Any:
    def read(logits: DeferredLogits) -> Tensor:
        if loses_gradient and logits._call.requires_grad:
            raise StepscopeError(
                "Logits that save_memory had deferred went to code that would lose their gradient, "
                "such as a custom autograd function or a reentrant checkpoint. Give it logits[...]."
            )
        return logits._call.read(logits._number)

    args, kwargs = tree_map_only(DeferredLogits, read, (args, kwargs))
    return func(*args, **kwargs)


def _new(
    call: HeadCall, number: int, rows: Tensor, elementwise: tuple[Step, ...]
) -> DeferredLogits:
    # A leak from compiled code should show. Elsewhere a search for NaNs must not stop here.
    compiling = torch.compiler.is_dynamo_compiling()
    like = call.sample.new_full((), torch.nan if compiling else 0)
    for step in elementwise:
        like = step.run(like)
    like = like.expand(*rows.shape[:-1], call.sample.shape[-1])
    logits: DeferredLogits
    if compiling:
        logits = like.as_subclass(DeferredLogits)
        logits._leaves_the_graph = True
    else:
        logits = Tensor._make_subclass(_EagerDeferredLogits, like)
    logits._call, logits._number, logits._rows, logits._elementwise = (
        call,
        number,
        rows,
        elementwise,
    )
    return logits


def defer(call: HeadCall) -> DeferredLogits:
    return _new(call, 0, call.hidden, ())


def _rearranged(logits: DeferredLogits, step: Step) -> Tensor | None:
    """The hidden states after `step`, if it only selects or regroups whole tokens."""
    rows, classes = logits._rows, logits._call.sample.shape[-1]
    if step.method == "__getitem__":
        index = step.args[0] if isinstance(step.args[0], tuple) else step.args
        if not all(part is ... or isinstance(part, slice) for part in index):
            return None
    elif step.method not in _RESHAPES:
        return None
    like = step.run(rows.new_empty((), dtype=logits.dtype).expand(*rows.shape[:-1], classes))
    if like.dim() < 2 or like.shape[-1] != classes or like.dtype != logits.dtype:
        return None
    if step.method in _RESHAPES:
        return rows.reshape(*like.shape[:-1], rows.shape[-1])
    selected = step.run(rows)
    return selected if selected.shape[-1] == rows.shape[-1] else None


def _called_by_ddp() -> bool:
    """With `find_unused_parameters`, DistributedDataParallel clones each of a model's outputs."""
    callers = traceback.walk_stack(None)
    return any(frame.f_code.co_qualname == "_DDPSink.forward" for frame, _ in callers)


def _without_reading(
    logits: DeferredLogits, func: object, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Tensor | None:
    """The result of a call on `logits`, or None if that needs all their values."""
    call, rows, elementwise = logits._call, logits._rows, logits._elementwise
    if torch.is_grad_enabled() != call.grad_enabled or in_autograd_function():
        return None
    if func is functional.cross_entropy and call.in_forward:
        return chunked_cross_entropy(call, rows, elementwise, logits.dtype, *args, **kwargs)
    if any(isinstance(argument, Tensor) for argument in (*args, *kwargs.values())):
        return None
    step = Step(logits._number, name, args, kwargs)
    # Casts are deferred after the forward pass too, since mixed precision casts every output.
    if name in _CASTS or (name in _ARITHMETIC and call.in_forward):
        return _new(call, call.add(step), rows, (*elementwise, step))
    if call.in_forward and (rearranged := _rearranged(logits, step)) is not None:
        return _new(call, call.add(step), rearranged, elementwise)
    return None
