"""Choosing the operations that a picture shows, and what each one reads."""

import fnmatch
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from stepscope.tracker._model.history import Call, Op, Value
from stepscope.tracker._model.regions import contents

_COPIES = frozenset({"clone", "contiguous", "copy", "copy_", "to"})
_RANDOM = ("rand", "normal", "uniform", "bernoulli", "exponential")

Reads = dict[Op, list[Value]]


class Weight(NamedTuple):
    """A use of a weight. `offset` tells apart the slices of one tensor, as experts may be."""

    value: Value
    offset: int


class Selection:
    """The operations that made `values`, or only those that `results` derive from.

    Attributes:
        made: The first result of each operation.
        reads: The inputs of each operation that is shown, in the order in which they ran.
        weights: The weights that each of them reads.
        results: The values that each result is made of.
        expanded: The operations inside the modules that `expand` names.
    """

    def __init__(
        self, values: Sequence[Value], results: Sequence[tuple[str, Value]], expand: Iterable[str]
    ) -> None:
        self.made: dict[Op, Value] = {}
        for value in values:
            if value.op is not None and value.op.role == "compute":
                self.made.setdefault(value.op, value)
        self.results = {name: contents(result) for name, result in results}
        self.weights: dict[Op, list[Weight]] = {}
        self._reading_buffers: set[Op] = set()
        self.reads = self._ancestors()
        patterns = [expand] if isinstance(expand, str) else list(expand)
        self.expanded = _expanded(list(self.reads), patterns)

    def hide_bookkeeping(self) -> None:
        """Leave out constants, such as positions and causal masks, and draw through copies."""
        constants = self._constants()
        hidden = constants | {op for op in self.reads if self._only_copies(op)}
        hidden -= self.expanded
        hidden -= _whole_modules(hidden, self.reads)
        hidden -= self._only_sources_of_results(hidden)
        if len(hidden) == len(self.reads):
            return
        for op, values in self.reads.items():
            skipped = [value.op for value in values if value.op and value.op in hidden]
            self.weights[op] += [weight for each in skipped for weight in self.weights[each]]
            self.reads[op] = self._through(values, hidden)
        self.results = {name: self._through(parts, hidden) for name, parts in self.results.items()}
        self.reads = {op: values for op, values in self.reads.items() if op not in hidden}

    def _ancestors(self) -> Reads:
        if self.results:
            waiting = [part.op for parts in self.results.values() for part in parts if part.op]
        else:
            waiting = [op for op, made in self.made.items() if _is_forward_work(op, made)]
        reads: Reads = {}
        while waiting:
            if (op := waiting.pop()) in reads:
                continue
            reads[op], self.weights[op] = [], []
            for read in op.inputs:
                name = read.known_as()
                if name is None or name.role not in ("weight", "buffer"):
                    reads[op] += [part for part in contents(read) if _worth_showing(part)]
                elif name.role == "weight":
                    self.weights[op].append(Weight(contents(read)[0], read.spec.offset))
                else:
                    self._reading_buffers.add(op)
            waiting += [part.op for part in reads[op] if part.op]
        return {op: reads[op] for op in sorted(reads, key=lambda op: op.index)}

    def _constants(self) -> set[Op]:
        """The operations that depend on no input, weight, buffer or random number."""
        constants: set[Op] = set()
        for op, values in self.reads.items():
            # With no call of a model to name the inputs, they are what is made outside modules.
            is_input = not (values or op.call or self.results)
            is_input |= op.name == "tensor" and 0 not in self.made[op].spec.shape  # From a list.
            has_state = self.weights[op] or op in self._reading_buffers
            is_source = is_input or has_state or any(word in op.name for word in _RANDOM)
            if not is_source and all(value.op in constants for value in values):
                constants.add(op)
        return constants

    def _only_copies(self, op: Op) -> bool:
        if self.made[op].bad:  # A cast can overflow.
            return False
        if op.name == "cat":  # An empty cache is joined to its first entries.
            return sum(0 not in read.spec.shape for read in op.inputs) == 1
        return op.name in _COPIES

    def _only_sources_of_results(self, hidden: set[Op]) -> set[Op]:
        """The hidden operations without which a result would come from nothing."""
        blank: set[Op] = set()
        for op, values in self.reads.items():
            if op in hidden and all(value.op in blank for value in values):
                blank.add(op)
        makers = [{part.op for part in parts} for parts in self.results.values()]
        return {op for ops in makers if ops <= blank for op in ops if op}

    def _through(self, values: list[Value], hidden: set[Op]) -> list[Value]:
        """`values`, with each hidden one replaced by its inputs, which are already resolved."""
        groups = (self.reads[v.op] if v.op and v.op in hidden else [v] for v in values)
        return list(dict.fromkeys(value for group in groups for value in group))


def _whole_modules(hidden: set[Op], ops: Iterable[Op]) -> set[Op]:
    """The hidden operations without which a module would vanish from the picture."""
    calls = {op.call for op in ops if op.call and op not in hidden}
    shown: set[Call] = {outer for call in calls for outer in call.lineage()}
    return {op for op in hidden if op.call and op.call not in shown}


def _is_forward_work(op: Op, made: Value) -> bool:
    """False for backward and all that it recomputes, and for the setting up of weights."""
    setting_up = "empty" in op.name or (made.name and made.name.role in ("weight", "buffer"))
    return op.site.phase == "forward" and not op.site.recomputed and not setting_up


def _worth_showing(value: Value) -> bool:
    """All but the scalar constants that torch wraps Python's numbers in."""
    op = value.op
    return bool(op is None or op.inputs or value.spec.shape or value.name)


def _expanded(ops: list[Op], patterns: list[str]) -> set[Op]:
    """The operations inside the modules whose paths or classes match."""
    lineages = {call: call.lineage() for call in {op.call for op in ops} if call and patterns}
    calls = {outer for lineage in lineages.values() for outer in lineage}
    chosen = set()
    for pattern in patterns:
        matches = {c for c in calls if fnmatch.fnmatchcase(c.path, pattern) or c.kind == pattern}
        if not matches:
            known = sorted({call.path for call in calls if call.path}, key=lambda p: (len(p), p))
            raise ValueError(
                f"expand={pattern!r} matches no module that ran. Give a class name, or a path "
                f"such as: {', '.join(known[:8]) or '(no module ran)'}"
            )
        chosen |= matches
    return {op for op in ops if op.call and not chosen.isdisjoint(lineages.get(op.call, ()))}
