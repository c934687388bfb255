"""Which value each live tensor holds.

Values are filed by storage and by place in it, never by tensor. So every alias of a tensor finds
its history, and a write through one view shows in the others.
"""

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from stepscope.tracker._model.history import Spec, Value
from stepscope.tracker._model.regions import extent, may_overlap
from stepscope.tracker._torch import internals


class _Watch(weakref.ref[Any]):
    """A weak reference to a storage, with the key of its cell."""

    __slots__ = ("key",)
    key: int


@dataclass(slots=True)
class _Cell:
    """One storage. Its clock counts writes, and each entry has the time at which it was true."""

    watch: _Watch
    clock: int
    values: dict[Spec, tuple[Value, int]]
    writes: dict[Spec, tuple[Value, int]]  # The latest is last.


def holder_of(tensor: torch.Tensor) -> object:
    """The storage of `tensor`, or the tensor itself if its elements do not lie in one."""
    dense = tensor.layout is torch.strided and not tensor.is_nested
    return tensor.untyped_storage() if dense and internals.has_storage(tensor) else tensor


class Memory:
    """Holds no tensor or storage: an entry goes when its storage does."""

    def __init__(self) -> None:
        cells: dict[int, _Cell] = {}
        self._cells = cells
        self._drop: Callable[[Any], object] = lambda watch: cells.pop(watch.key, None)
        self._specs: dict[tuple[object, ...], Spec] = {}

    def locate(self, tensor: torch.Tensor) -> tuple[_Cell, Spec]:
        holder = holder_of(tensor)
        offset: int | torch.SymInt
        if holder is tensor:
            shape, strides, offset = () if tensor.is_nested else tensor.size(), None, 0
        else:
            shape, strides, offset = tensor.size(), tensor.stride(), tensor.storage_offset()
        cell = self._cells.get(key := id(holder))
        if cell is None:
            cell = self._cells[key] = _Cell(_Watch(holder, self._drop), 0, {}, {})
            cell.watch.key = key
        facts = shape, strides, offset, tensor.dtype, tensor.is_cpu or tensor.device
        spec = self._specs.get(facts)
        if spec is None:
            dtype, device = str(tensor.dtype).removeprefix("torch."), str(tensor.device)
            spec = Spec(tuple(shape), strides, int(offset), tensor.element_size(), dtype, device)
            self._specs[facts] = spec
        return cell, spec

    def read(self, tensor: torch.Tensor, merge: Callable[[list[Value]], Value]) -> Value:
        """The value in `tensor`. `merge` joins an old one with writes made through other views."""
        cell, spec = self.locate(tensor)
        value, time = cell.values.get(spec) or (Value(None, spec), -1)
        if time == cell.clock:
            return value
        writes = []
        for write, written in reversed(cell.writes.values()):
            if written <= time:
                break
            if may_overlap(extent(spec), extent(write.spec)):
                writes.append(write)
        if writes:
            value = merge([value, *reversed(writes)])
        cell.values[spec] = value, cell.clock
        return value

    def write(self, cell: _Cell, value: Value) -> None:
        cell.clock += 1
        cell.writes.pop(value.spec, None)
        cell.values[value.spec] = cell.writes[value.spec] = value, cell.clock

    def alias(self, cell: _Cell, value: Value) -> None:
        """File a view. One that shows just what a known value does, as `detach`, adds nothing."""
        known = cell.values.get(value.spec)
        if known is None or known[1] != cell.clock:
            cell.values[value.spec] = value, cell.clock

    def last_writes(self) -> Iterator[tuple[_Cell, Value]]:
        """The last value written to each live storage."""
        for cell in list(self._cells.values()):
            if cell.writes:
                yield cell, next(reversed(cell.writes.values()))[0]

    def forget(self) -> None:
        """Forget what every storage holds."""
        self._specs.clear()
        for cell in list(self._cells.values()):
            cell.values.clear()
            cell.writes.clear()
