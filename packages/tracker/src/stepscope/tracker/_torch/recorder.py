"""Turning each call of an operator into an `Op` and its `Value`s."""

import itertools
import math
import sys
from collections import deque
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

import torch

from stepscope.tracker._model.history import CHANGED, Bound, Call, Op, Site, Value
from stepscope.tracker._search.blame import Tracer
from stepscope.tracker._search.nan_path import summary
from stepscope.tracker._torch import internals
from stepscope.tracker._torch.effects import Effects, effects_of
from stepscope.tracker._torch.memory import Memory, holder_of
from stepscope.tracker._torch.modules import Modules
from stepscope.tracker._torch.ranges import Gauge, is_synchronous
from stepscope.tracker._torch.sites import Sites

_REARRANGE = {"view", "unsafe_view", "t", "transpose", "permute", "squeeze", "unsqueeze", "expand"}


@dataclass(slots=True)
class Begun:
    """An operation whose inputs have been read, and that has yet to run."""

    op: Op
    effects: Effects
    read: list[torch.Tensor]
    written: list[torch.Tensor]  # With the statistics, which are written and not read.
    overwrites: bool


class Recorder:
    """`ops` holds every operation in order, and `outputs` what they made, in the same order.

    Unless `keep_all`, both stay empty, and an operation lives only while a tensor derives from it.
    """

    def __init__(self, model: torch.nn.Module | None, check_nan: bool, keep_all: bool) -> None:
        self.ops: deque[Op] = deque(maxlen=None if keep_all else 0)
        self.outputs: deque[Value] = deque(maxlen=self.ops.maxlen)
        self.modules = Modules(model)
        self.check_nan = check_nan
        self._memory, self._gauge, self._sites = Memory(), Gauge(), Sites()
        self._serial = itertools.count()

    def begin(
        self, operator: Any, args: Any, kwargs: dict[str, Any], caller: FrameType
    ) -> list[Begun]:
        """Read the inputs, before the operator can overwrite them."""
        effects = effects_of(operator)
        site, call = self._sites.here(caller, self.modules.call)
        names = effects.parameters or map(str, range(len(args)))
        given = dict(zip(names, args), **kwargs)  # noqa: B905 (a keyword makes `zip` slower)
        if not effects.zipped:
            return [self._begin(effects, given, site, call)]
        lists = {name: each for name, each in given.items() if isinstance(each, list) and each}
        return [
            self._begin(effects, given | dict(zip(lists, row, strict=True)), site, call)
            for row in zip(*lists.values(), strict=True)
        ]

    def end(self, begun: list[Begun], result: object) -> None:
        for position, each in enumerate(begun):
            own = result[position] if each.effects.zipped and isinstance(result, list) else result
            self._end(each, _tensors(own))

    def module_returned(self, result: object) -> None:
        returned = _tensors(list(result.values()) if isinstance(result, dict) else result)
        self.modules.leave(self._memory.locate(returned[0])[1] if returned else None)

    def value_of(self, tensor: torch.Tensor) -> Value:
        value = self._memory.read(tensor, self._merge)
        if value.name is None or not value.name.path:
            value.name = self.modules.name_of(tensor) or value.name
        return value

    def values_in(self, tensor: torch.Tensor) -> list[Value]:
        """The value of `tensor`, or those of the plain tensors that it wraps."""
        return [self.value_of(part) for part in internals.unwrapped(tensor)]

    def bad_values(self, tensors: list[torch.Tensor]) -> list[tuple[torch.Tensor, Value]]:
        """Those of `tensors` that are not finite now, whatever was recorded, with their values."""
        for tensor in tensors:
            if not isinstance(tensor, torch.Tensor):
                raise TypeError(f"expected a tensor, not {type(tensor).__name__}")
        parts = [(whole, part) for whole in tensors for part in internals.unwrapped(whole)]
        spans = [self._gauge.measure(part) for _, part in parts]
        self._gauge.settle()
        found = []
        for (whole, part), span in zip(parts, spans, strict=True):
            if span is not None and not span.finite:
                value = self.value_of(part)
                value.range = value.range or span
                found.append(
                    (whole, value if value.bad else Value(None, value.spec, span, CHANGED))
                )
        return found

    def finish(self) -> None:
        """Fetch the last ranges, and drop the tables that only recording needs."""
        self._gauge.settle()
        self._sites = Sites()

    def forget(self) -> None:
        """Drop the history, but for the origins of the bad values that live on."""
        self._gauge.settle()
        tracer = Tracer()
        kept = [
            (cell, summary(tracer.trace(value)))
            for cell, value in self._memory.last_writes()
            if value.bad and not tracer.is_mask(value)
        ]
        self._memory.forget()
        for cell, value in kept:
            self._memory.write(cell, value)
        self._sites.forget()

    def _begin(
        self, effects: Effects, given: dict[str, Any], site: Site, call: Call | None
    ) -> Begun:
        read, written, constant, overwrites = [], [], None, False
        for name, argument in given.items():
            if isinstance(argument, float):
                constant = constant if math.isfinite(argument) else argument
            elif tensors := _tensors(argument):
                if name in effects.written_in_training and given.get("training"):
                    written += tensors  # Training updates these, and does not use them.
                    continue
                if name not in effects.unread:
                    read += tensors
                if name in effects.written:
                    written += tensors
                    overwrites = True
        op = Op(effects.name, tuple(map(self.value_of, read)), site, call, 0, "compute", constant)
        begun = Begun(op, effects, read, written, overwrites)
        # Inputs matter only if a result is bad. So they can wait, unless they are about to be
        # overwritten, or the verdict on the result will come too late.
        if not effects.view and (overwrites or not all(map(is_synchronous, read))):
            self._measure_inputs(begun)
        return begun

    def _end(self, begun: Begun, made: list[torch.Tensor]) -> None:
        op, effects, memory = begun.op, begun.effects, self._memory
        op.index = next(self._serial)
        self.ops.append(op)
        self._sites.link(op, begun.read, begun.written)
        if effects.view and not begun.read:  # `set_` points a tensor at a storage, and no more.
            return
        if begun.written or len(made) > 1:
            made = list({id(tensor): tensor for tensor in made + begun.written}.values())
        if effects.view:
            # `reshape` and `to` may return a view or a copy.
            if made and holder_of(made[0]) is holder_of(begun.read[0]):
                op.role = "view"
            else:
                self._measure_inputs(begun)
        for tensor in made:
            cell, spec = memory.locate(tensor)
            self.outputs.append(value := Value(op, spec, None, self.modules.name_of(tensor)))
            if op.role == "view":
                memory.alias(cell, value)
                continue
            memory.write(cell, value)
            if self.check_nan and not effects.unready:
                bound = self._gauge.bound_product(tensor, *begun.read) if op.name == "mm" else None
                value.range = bound or self._gauge.measure(tensor)
                if value.bad:
                    self._examine_inputs(begun)

    def _measure_inputs(self, begun: Begun) -> None:
        for value, tensor in zip(begun.op.inputs, begun.read, strict=True):
            if self.check_nan and (value.range is None or isinstance(value.range, Bound)):
                whole = _before_rearranging(value)
                if whole.range is None:
                    whole.range = self._gauge.measure(tensor)
                elif isinstance(whole.range, Bound):
                    # If it is bad now, untracked code wrote it, and its maker takes no blame.
                    span = self._gauge.measure(tensor)
                    whole.range = span if span and span.finite else whole.range
                value.range = whole.range

    def _examine_inputs(self, begun: Begun) -> None:
        """Before an operation can be blamed, see that its inputs were sound, and still are."""
        self._measure_inputs(begun)
        inputs = list(begun.op.inputs)
        if begun.op.name == "where" and sum(value.bad for value in inputs) == 2:
            begun.op.unused = self._harmless_branch(*begun.read)
        if begun.overwrites or any(value.bad for value in inputs):
            return
        for position, tensor in enumerate(begun.read):
            span = self._gauge.measure(tensor)
            if span is not None and not span.finite:
                inputs[position] = replace(inputs[position], op=None, range=span, name=CHANGED)
        begun.op.inputs = tuple(inputs)

    def _harmless_branch(self, condition: torch.Tensor, *branches: torch.Tensor) -> int | None:
        """The position of the input of `where` from which only finite elements were taken."""
        with internals.unobserved(), torch.no_grad():
            first, second = branches
            taken = torch.where(condition, first, 0), torch.where(condition, 0, second)
        spans = enumerate(map(self._gauge.measure, taken), start=1)
        return next((position for position, span in spans if span and span.finite), None)

    def _merge(self, parts: list[Value]) -> Value:
        last = parts[-1].op
        site, call = (last.site, last.call) if last else self._sites.here(sys._getframe(), None)
        return Value(Op("merge", tuple(parts), site, call, -1, "merge"), parts[0].spec)


def _before_rearranging(value: Value) -> Value:
    """The earliest value with the same elements, so that a weight and its `t()` are read once."""
    while (op := value.op) and op.role == "view" and op.name in _REARRANGE:
        if op.inputs[0].spec.dtype != value.spec.dtype:
            break
        value = op.inputs[0]
    return value


def _tensors(argument: object) -> list[torch.Tensor]:
    if isinstance(argument, torch.Tensor):
        return [argument]
    found = []
    if isinstance(argument, (list, tuple)):
        for item in argument:
            if type(item) is not int:  # Most lists are sizes.
                found += _tensors(item)
    return found
