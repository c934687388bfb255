"""Every private name of torch's that the tracker uses. The tests pin what each one does."""

import os
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch._dynamo import eval_frame as _eval_frame
from torch._higher_order_ops import utils as _higher_order
from torch.utils import _python_dispatch

_TorchDispatchMode: Any = _python_dispatch.TorchDispatchMode
FOLDER = os.path.dirname(torch.__file__) + os.sep
# Files whose frames, when they are on the stack, say what kind of work an operation is part of.
ENGINE_FILE = os.path.join(FOLDER, "autograd", "graph.py")
CHECKPOINT_FILE = os.path.join(FOLDER, "utils", "checkpoint.py")
OPTIMIZER_FILE = os.path.join(FOLDER, "optim", "optimizer.py")
SCALER_FILE = os.path.join(FOLDER, "amp", "grad_scaler.py")
# The context in which `torch.cond` and its kin have their branches compiled: a module and a name.
BRANCH_COMPILATION = _higher_order, _higher_order._set_compilation_env.__name__
LAST_ACT_OF_COMPILED_CALL = _eval_frame, "_maybe_set_eval_frame"

running_autograd_node: Any = torch._C._current_autograd_node
next_sequence_number: Any = torch._C._autograd._get_sequence_nr
# A context in which no dispatch mode sees operations, for the tracker's own.
unobserved: Any = torch._C._DisableTorchDispatch
no_torch_function: Any = torch._C.DisableTorchFunction
has_storage: Callable[[torch.Tensor], bool] = torch._C._has_storage


class DispatchMode(_TorchDispatchMode):  # type: ignore[misc]
    """A mode that torch.compile leaves alone, as it does any mode, but at no cost for each call."""

    def __init_subclass__(cls) -> None:
        # This replaces torch's own hook, which would wrap the method in `torch.compiler.disable`.
        frames: Any = torch._C._dynamo.eval_frame
        skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        frames.set_code_exec_strategy(cls.__torch_dispatch__.__code__, skip)


def sequence_number(node: Any) -> int:
    return int(node._sequence_nr())


def schema(op: object) -> Any:
    """None for a higher-order operator, such as `torch.cond`."""
    return getattr(op, "_schema", None)


def is_all_zero(tensor: torch.Tensor) -> bool:
    """Whether it is one of forward-mode autograd's zero tensors, which have no memory."""
    return bool(tensor._is_zerotensor())


def sparse_values(tensor: torch.Tensor) -> torch.Tensor:
    """`values()` refuses a COO tensor that is not coalesced, as gradients are."""
    return tensor._values() if tensor.is_sparse else tensor.values()


def is_wrapper(kind: type) -> bool:
    """Whether tensors of this class, like `DTensor`, do their work on plain tensors inside."""
    return hasattr(kind, "__tensor_flatten__")


def unwrapped(tensor: Any) -> list[torch.Tensor]:
    if not is_wrapper(type(tensor)):
        return [tensor]
    parts = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
    return [plain for part in parts if isinstance(part, torch.Tensor) for plain in unwrapped(part)]


def is_compiled_call(frame: FrameType) -> bool:
    return frame.f_code.co_name == "compile_wrapper" and frame.f_globals is vars(_eval_frame)


def match_keys_to_modes() -> None:
    """Switch dispatch to Python on if this thread has a mode, and otherwise off."""
    native: Any = torch._C
    for key in native.DispatchKey.Python, native.DispatchKey.PythonTLSSnapshot:
        native._dispatch_tls_set_dispatch_key_included(key, native._len_torch_dispatch_stack() > 0)


def leave(mode: Any) -> None:
    """Exit `mode`, even from under modes that were entered after it."""
    stack = _python_dispatch._get_current_dispatch_mode_stack()
    if mode not in stack:
        return
    above = stack[stack.index(mode) + 1 :]
    for other in reversed(above):
        DispatchMode.__exit__(other, None, None, None)
    mode.__exit__(None, None, None)
    for other in above:
        DispatchMode.__enter__(other)
