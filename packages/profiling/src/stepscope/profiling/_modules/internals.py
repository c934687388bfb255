"""The private names of torch's that module ranges use. The tests pin what each one does."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

F = TypeVar("F", bound=Callable[..., Any])

_native: Any = torch._C
# Autograd numbers its nodes in the order in which a thread makes them.
next_sequence_number: Callable[[], int] = _native._autograd._get_sequence_nr
current_backward_pass: Callable[[], int] = _native._current_graph_task_id
no_torch_function: Any = _native.DisableTorchFunction


def sequence_number(node: Any) -> int:
    return int(node._sequence_nr())


def call_after_backward(callback: Callable[[], None]) -> None:
    """If the backward pass under way fails, autograd drops `callback` without calling it."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def node_of(tensor: torch.Tensor) -> Any:
    """The autograd node that made `tensor`, found without changing the graph.

    Asking a view of a tensor that has been written to makes a new node, sooner than the program
    would have. That changes the order in which gradients are summed, and so their rounding.
    """
    base = tensor._base
    return (base if base is not None and base._version else tensor).grad_fn


def never_compiled(*, callees: bool) -> Callable[[F], F]:
    """Keep torch.compile from starting a graph at a function, and at its `callees` if asked.

    `torch.compiler.disable` would import the compiler, which takes seconds, and break graphs.
    """
    frames = _native._dynamo.eval_frame
    action = frames._FrameAction
    strategy = frames._FrameExecStrategy(action.SKIP, action.SKIP if callees else action.DEFAULT)

    def mark(function: F) -> F:
        frames.set_code_exec_strategy(function.__code__, strategy)
        return function

    return mark
