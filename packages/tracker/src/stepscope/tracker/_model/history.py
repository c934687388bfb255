"""What tracking records, as plain data that holds no tensor.

There is one `Op` and about one `Value` for each operation, so both are small, and all that they
can share (`Site`, `Spec`, `Call`) is shared. Links only point back in time: there are no cycles.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

Phase = Literal["forward", "backward", "optimizer"]


@dataclass(slots=True, eq=False)
class Call:
    """One call of a module. `path` is as in `named_modules`, and `kind` is its class."""

    path: str
    kind: str
    parent: "Call | None"
    result: "Spec | None" = None  # Of the first tensor that it returned.

    def lineage(self) -> list["Call"]:
        """The calls that were open during this one, from the outermost to itself."""
        calls = [self]
        while calls[-1].parent is not None:
            calls.append(calls[-1].parent)
        return calls[::-1]


class Site(NamedTuple):
    """Where and when an operation ran. In backward, the lines and options are the forward's."""

    location: str
    library_location: str | None  # A line beneath that one: a library's, or a custom backward's.
    phase: Phase
    options: Mapping[str, object]
    step: int | None
    gradient_of: str | None = None
    recomputed: bool = False  # By checkpointing, during backward.
    scaling: bool = False  # Inside GradScaler.


class Spec(NamedTuple):
    """What a tensor is, and where in its storage it lies. `strides` is None with no storage."""

    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    offset: int
    itemsize: int
    dtype: str
    device: str


@dataclass(slots=True, eq=False)
class Range:
    """The least and greatest element. Both are NaN if any element is."""

    low: float = 0.0
    high: float = 0.0

    @property
    def finite(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)

    @property
    def nan(self) -> bool:
        return math.isnan(self.low) or math.isnan(self.high)

    @property
    def infinities(self) -> set[float]:
        return {end for end in (self.low, self.high) if math.isinf(end)}


class Bound(Range):
    """Finite limits that every element is known to lie within, though none was read."""

    __slots__ = ()


@dataclass(slots=True, eq=False)
class Op:
    """One operation.

    A ``view`` shows its input's memory anew. A ``merge`` is no operation of torch's: it joins a
    tensor as it was, its first input, with what has since been written to it through other views.
    `constant` is a non-finite Python number among the arguments. `unused` is the position of an
    input whose NaN and Inf were all left out of the result.
    """

    name: str
    inputs: tuple["Value", ...]
    site: Site
    call: Call | None
    index: int
    role: Literal["compute", "view", "merge"] = "compute"
    constant: float | None = None
    unused: int | None = None


class Name(NamedTuple):
    """What a value is to the user. `path` is empty where it is not known."""

    role: Literal["weight", "buffer", "input", "changed"]
    path: str = ""


# The name of a value that something wrote unseen: NumPy, another thread, a custom kernel.
CHANGED = Name("changed")


@dataclass(slots=True, eq=False)
class Value:
    """A tensor's contents at one time. It has no `op` if no tracked operation wrote it."""

    op: Op | None
    spec: Spec
    range: Range | None = None
    name: Name | None = None

    @property
    def bad(self) -> bool:
        return self.range is not None and not self.range.finite

    @property
    def from_outside(self) -> bool:
        """Whether no tracked operation computed it. `torch.tensor` only wraps what it is given."""
        return self.op is None or self.op.name == "tensor"

    def known_as(self) -> Name | None:
        """Its name, or that of the tensor of which it is a view."""
        value = self
        while value.name is None and value.op is not None and value.op.role != "compute":
            value = value.op.inputs[0]
        return value.name
