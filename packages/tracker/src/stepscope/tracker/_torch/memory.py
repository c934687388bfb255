"""Which value each live tensor holds.

Values are filed by storage and by place in it, never by tensor. So every alias of a tensor finds
its history, and a write through one view shows in the others.
"""

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from stepscope.tracker._model.history import Spec, Value
from stepscope.tracker._model.regions import extent, may_overlap
from stepscope.tracker._torch import internals


@dataclass(slots=True)
class _Cell:
    """One storage. Its clock counts writes, and each entry has the time at which it was true."""

    watch: "weakref.ref[Any]"
    clock: int = 0
    values: dict[Spec, tuple[Value, int]] = field(default_factory=dict)
    writes: dict[Spec, tuple[Value, int]] = field(default_factory=dict)  # The latest is last.


class Memory:
    """Holds no tensor or storage: an entry goes when its storage does."""

    def __init__(self) -> None:
        cells: dict[int, _Cell] = {}
        self._cells = cells
        self._drop: Callable[[Any], object] = lambda watch: cells.pop(watch.key, None)
        self._specs: dict[tuple[object, ...], Spec] = {}

    def locate(self, tensor: torch.Tensor) -> tuple[_Cell, Spec]:
        dense = tensor.layout is torch.strided and not tensor.is_nested
        stored = dense and internals.has_storage(tensor)
        holder = tensor.untyped_storage() if stored else tensor
        cell = self._cells.get(key := id(holder))
        if cell is None:
            cell = self._cells[key] = _Cell(weakref.KeyedRef(holder, self._drop, key))
        shape = () if tensor.is_nested else tuple(tensor.size())
        place = (tensor.stride(), int(tensor.storage_offset())) if stored else (None, 0)
        spec = self._specs.get(facts := (shape, place, tensor.dtype, tensor.device))
        if spec is None:
            dtype = str(tensor.dtype).removeprefix("torch.")
            spec = Spec(shape, place[0], place[1], tensor.element_size(), dtype, str(tensor.device))
            self._specs[facts] = spec
        return cell, spec

    def read(self, tensor: torch.Tensor, merge: Callable[[list[Value]], Value]) -> Value:
        """The value in `tensor`. `merge` joins an old one with writes made through other views."""
        cell, spec = self.locate(tensor)
        value, time = cell.values.get(spec) or (Value(None, spec), -1)
        if time == cell.clock:
            return value
        bounds, writes = extent(spec), []
        for write, written in reversed(cell.writes.values()):
            if written <= time:
                break
            if may_overlap(bounds, extent(write.spec)):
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
