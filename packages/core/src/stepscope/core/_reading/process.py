"""One process of a recording, as a reader sees it."""

import functools
import struct
from collections.abc import Iterator
from typing import Any, TypeVar, overload

from stepscope.core._format.events import Event, Phase, Step, Table
from stepscope.core._host import identity
from stepscope.core._reading.decode import Decoder
from stepscope.core._reading.files import (
    CUT,
    Chunk,
    OnDamage,
    read_chunks,
    read_notes,
    read_table,
)

E = TypeVar("E", bound=Event)


class Process:
    """What one process wrote. `read` makes it.

    It is known by `host`, `pid`, `parent_pid` and `command`. Events and tables are read from disk
    each time that you ask.
    """

    def __init__(
        self,
        _stem: str,
        _suffixes: list[str],
        _header: dict[str, Any],
        _offset: int,
        _warn: OnDamage,
    ) -> None:
        self._header = header = _header
        self._stem, self._suffixes, self._warn = _stem, _suffixes, _warn
        numbers = (suffix.removesuffix(".events") for suffix in _suffixes)
        self._segments = sorted((number for number in numbers if number.isdecimal()), key=int)
        self.host: str = header.get("host", "")
        self.pid: int = header.get("pid", 0)
        self.parent_pid: int = header.get("parent_pid", 0)
        self.command: str = header.get("command", "")
        self.attempt: int = header.get("attempt", 1)
        """1, plus the number of restarts before this process."""
        self.recorder: str = header.get("recorder", "native")
        """`"native"`, or `"python"` for the slower twin."""
        self.clock_offset = _offset
        """Add this to a time in a table or a note to get nanoseconds since the Unix epoch."""
        self.started: int = header.get("monotonic_ns", 0) + _offset
        """When it joined the recording."""

    def __repr__(self) -> str:
        return f"<Process {self.name}, pid {self.pid} on {self.host}>"

    @functools.cached_property
    def _described(self) -> dict[str, Any]:
        described = dict(self._header)
        for note in self.notes("process"):
            described |= note
        return described

    @property
    def rank(self) -> int:
        """Its rank, or its parent's if it is a worker. 0 outside a distributed job."""
        return self._described.get("rank") or 0

    @property
    def world_size(self) -> int:
        """The number of ranks in its job."""
        return int(self._described.get("world_size", 1))

    @property
    def is_worker(self) -> bool:
        """Whether it is a helper that another process forked or spawned."""
        return bool(self._described.get("worker"))

    @property
    def name(self) -> str:
        """A name to show, such as `main`, `rank 1` or `rank 1 worker 0`."""
        if "name" in self._described:
            return str(self._described["name"])
        ranked = "" if self._described.get("rank") is None else f"rank {self.rank}"
        if self.is_worker:
            return f"{ranked} worker {self._described.get('worker_id', '')}".strip()
        return ranked or "main"

    @property
    def alive(self) -> bool | None:
        """Whether it is running now, or None where that cannot be seen from here."""
        if not identity.system() or self._header.get("system") != identity.system():
            return None
        return bool(identity.birth(self.pid) == self._header.get("birth"))

    @property
    def dropped_before(self) -> int | None:
        """If the cap has dropped its oldest events, the time from which the rest are kept."""
        if not self._segments or int(self._segments[0]) == 0:
            return None
        first = next(self._chunks(self._segments), None)
        return first.base + self.clock_offset if first and first.serial else None

    @overload
    def events(self) -> Iterator[Event]: ...
    @overload
    def events(self, *types: type[E]) -> Iterator[E]: ...
    def events(self, *types: type) -> Iterator[Event]:
        """Its events, or only those of `types`, in the order in which their ends were written.

        Ranges that never ended come last. Memory use does not grow with the number of events.
        """
        return Decoder(types, self.clock_offset).decode(self._chunks(self._segments))

    def last_phase(self) -> Phase | None:
        """The latest phase, found without reading all that came before it."""
        for number in reversed(self._segments):
            chunks = list(self._chunks([number]))
            for index in reversed(range(len(chunks))):
                if phases := list(Decoder([Phase], self.clock_offset).decode(chunks[index:][:2])):
                    return phases[-1] if isinstance(phases[-1], Phase) else None
        return None

    def steps(self) -> Iterator[Step]:
        """Its completed training steps."""
        table = self.table("steps")
        if table is None:
            return
        at = [list(table.columns).index(name) for name in ("step", "end", "span")]
        held, earliest = None, 0
        for row in struct.iter_unpack("<" + "".join(table.columns.values()), table.rows):
            number, end = row[at[0]], row[at[1]] + self.clock_offset
            if held and held.number != number:  # A later row for the same step replaces it.
                yield held
                earliest = held.end
            held = Step(number, max(end - round(row[at[2]] * 1e9), earliest), end)
        if held:
            yield held

    def notes(self, kind: str) -> list[dict[str, Any]]:
        """The notes of one kind that `Journal.note` wrote, as they stood when first asked for."""
        return self._notes.get(kind, [])

    def table(self, name: str, *, last: int | None = None) -> Table | None:
        """The rows that `Journal.table` wrote, or only the `last` few."""
        if f"{name}.rows" not in self._suffixes:
            return None
        return read_table(f"{self._stem}.{name}.rows", last, self._on_damage)

    def path(self, suffix: str) -> str | None:
        """The path of its file with this suffix, if it has one."""
        return f"{self._stem}.{suffix}" if suffix in self._suffixes else None

    @functools.cached_property
    def _notes(self) -> dict[str, list[dict[str, Any]]]:
        by_kind: dict[str, list[dict[str, Any]]] = {}
        if path := self.path("notes"):
            for note in read_notes(path, self._on_damage):
                by_kind.setdefault(note["kind"], []).append(note)
        return by_kind

    def _chunks(self, numbers: list[str]) -> Iterator[Chunk]:
        expected = None
        for number in numbers:
            path = f"{self._stem}.{number}.events"
            for chunk in read_chunks(path, self._on_damage):
                if expected not in (None, chunk.serial):
                    self._warn(path, "comes after events that are missing")
                expected = chunk.serial + 1
                yield chunk

    def _on_damage(self, path: str, damage: str) -> None:
        if damage != CUT or not self.alive:  # A live file ends wherever its writer has got to.
            self._warn(path, damage)
