"""What a recording holds, as plain data. Times are nanoseconds since the Unix epoch."""

from typing import Any, NamedTuple


class Name(NamedTuple):
    """A label as it was read back."""

    name: str
    domain: str
    category: str | int | None
    color: int | None


class Lane(NamedTuple):
    """Where an event was written: a thread, and in it an asyncio task, or 0 for none."""

    thread_id: int
    thread_name: str
    task: int


class Range(NamedTuple):
    """A stretch of time. `end` is None if it was still open when the process last wrote."""

    label: Name
    lane: Lane
    start: int
    end: int | None
    value: Any
    nested_ns: int
    """The time taken by the ranges directly inside it, in its lane and domain."""
    detached: bool
    """Whether it came from `start` and `stop`, and so may overlap others in its lane."""


class Mark(NamedTuple):
    """A moment."""

    label: Name
    lane: Lane
    time: int
    value: Any


class Counter(NamedTuple):
    """A reading of a number."""

    label: Name
    lane: Lane
    time: int
    value: float


class Log(NamedTuple):
    """A log record. The label's name is the logger's."""

    label: Name
    lane: Lane
    time: int
    level: int
    message: str
    location: str
    context: dict[str, Any]


class Phase(NamedTuple):
    """What the training loop was doing. A process is in one phase at a time."""

    label: Name
    lane: Lane
    start: int
    end: int | None


class Step(NamedTuple):
    """A completed training step, counted from 1."""

    number: int
    start: int
    end: int


class Table(NamedTuple):
    """Little-endian rows. `columns` maps names to `struct` codes, and ends with `checksum`."""

    columns: dict[str, str]
    rows: bytes


Event = Range | Mark | Counter | Log | Phase
