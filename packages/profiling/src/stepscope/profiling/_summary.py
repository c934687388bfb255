"""A recording's ranges, summed by name."""

import dataclasses
from collections.abc import Iterator

from stepscope.core import Range, Recording
from stepscope.profiling._durations import EXACT_UP_TO, Durations
from stepscope.profiling._recordings import Source, open_recording
from stepscope.profiling._table import printable, tabulate

Key = tuple[str, str]

_MOST_NAMES = 10_000
_OVERFLOW = ("(other names)", "")
_MOST_PRINTED = 50
_NS_PER_MS = 1e6


@dataclasses.dataclass(frozen=True, kw_only=True)
class SummaryRow:
    """The ended ranges of one name and domain, from every process and thread.

    `domain` is empty for the default one. `self_ms` is `total_ms`, less the time in ranges of the
    same domain that were nested directly inside.
    """

    name: str
    domain: str
    count: int
    total_ms: float
    self_ms: float
    median_ms: float
    p95_ms: float


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class Summary:
    """What `summarize` returns: a `SummaryRow` for each name, with the largest total first.

    Iterate over it, index it or take its length. Printed, it is a table of the first 50 rows,
    followed by a sentence for each thing that they leave out.
    """

    _rows: tuple[SummaryRow, ...]
    _notes: tuple[str, ...]

    def __iter__(self) -> Iterator[SummaryRow]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> SummaryRow:
        return self._rows[index]

    def __repr__(self) -> str:
        lines = _table(self._rows[:_MOST_PRINTED]) if self._rows else ["No range has ended."]
        if len(self._rows) > _MOST_PRINTED:
            lines.append(f"... and {len(self._rows) - _MOST_PRINTED:,} more with smaller totals")
        return "\n".join([*lines, *map(printable, self._notes)])


def summarize(recording: Source) -> Summary:
    """The count, total, self time, median and 95th percentile of each name's ranges.

    `recording` is what `read` returned, or a directory. Memory stays bounded: past 1,024 ranges of
    a name, its median and p95 are within 0.25%, and names past the first 10,000 share one row.
    """
    opened = open_recording(recording)
    durations, nested, unfinished = _tally(opened)
    rows = [
        SummaryRow(
            name=name,
            domain=domain,
            count=each.count,
            total_ms=each.total / _NS_PER_MS,
            self_ms=max(each.total - nested.get((name, domain), 0), 0) / _NS_PER_MS,
            median_ms=each.quantile(0.5) / _NS_PER_MS,
            p95_ms=each.quantile(0.95) / _NS_PER_MS,
        )
        for (name, domain), each in durations.items()
    ]
    rows.sort(key=lambda row: row.total_ms, reverse=True)
    notes = [f"Ranges left out because they never ended: {unfinished:,}."] if unfinished else []
    return Summary(_rows=tuple(rows), _notes=(*notes, *opened.dropped))


def _tally(recording: Recording) -> tuple[dict[Key, Durations], dict[Key, int], int]:
    durations: dict[Key, Durations] = {}
    nested: dict[Key, int] = {}
    unfinished = 0
    for process in recording.processes:
        for label, _, start, end, _, nested_ns, _ in process.events(Range):
            if end is None:
                unfinished += 1
                continue
            key = label[0], label[1]
            if (found := durations.get(key)) is None:
                key = key if len(durations) < _MOST_NAMES else _OVERFLOW
                found = durations.get(key) or durations.setdefault(key, Durations())
            found.recent.append(end - start)
            if len(found.recent) > EXACT_UP_TO:
                found.fold()
            if nested_ns:
                nested[key] = nested.get(key, 0) + nested_ns
    return durations, nested, unfinished


def _table(rows: tuple[SummaryRow, ...]) -> list[str]:
    texts = {"name": [row.name for row in rows]}
    if any(row.domain for row in rows):
        texts["domain"] = [row.domain for row in rows]
    numbers = {"count": [f"{row.count:,}" for row in rows]}
    for time in ("total", "self", "median", "p95"):
        numbers[f"{time} ms"] = [f"{getattr(row, f'{time}_ms'):,.3f}" for row in rows]
    return tabulate(texts, numbers)
