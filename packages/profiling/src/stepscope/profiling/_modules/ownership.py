"""Finding the autograd nodes that each call of a module made.

torch's own backward hooks for modules add nodes to the graph, and then forbid in-place operations
on a module's result. Hooks on the nodes that are there already change nothing.
"""

import bisect
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from stepscope.profiling._modules import internals
from stepscope.profiling._modules.backward import Call, hook

_DEEPEST = 4


class Ownership:
    """Which call was innermost when each node was made. It holds no node and no tensor."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._owners: list[Call | None] = []
        self._hooked: set[int] = set()

    def pass_to(self, call: Call | None) -> None:
        """The nodes that are made from now on are `call`'s."""
        self._starts.append(internals.next_sequence_number())
        self._owners.append(call)

    def hook_nodes_behind(self, result: object) -> None:
        """Hook each node that `result` derives from, once, back to where the model was called."""
        first, end = self._starts[0], self._starts[-1]
        if first == end:  # Gradients are off.
            return
        with internals.no_torch_function():
            waiting = [internals.node_of(tensor) for tensor in _tensors(result, _DEEPEST)]
        while waiting:
            if (node := waiting.pop()) is None:
                continue
            number = internals.sequence_number(node)
            if first <= number < end and number not in self._hooked:
                self._hooked.add(number)
                if owner := self._owners[bisect.bisect_right(self._starts, number) - 1]:
                    hook(node, number, owner)
                waiting += [earlier for earlier, _ in node.next_functions]


def _tensors(value: Any, depth: int) -> Iterator[torch.Tensor]:
    """Those in collections, and in the attributes of dataclasses, distributions and the like."""
    if isinstance(value, torch.Tensor):
        yield value
    elif depth and not isinstance(value, torch.nn.Module | type):
        if not isinstance(value, tuple | list):
            value = (value if isinstance(value, Mapping) else _attributes(value)).values()
        for member in value:
            yield from _tensors(member, depth - 1)


def _attributes(value: object) -> Mapping[str, object]:
    fields = getattr(type(value), "__dataclass_fields__", ())  # These may be slots.
    return getattr(value, "__dict__", None) or {name: getattr(value, name, None) for name in fields}
