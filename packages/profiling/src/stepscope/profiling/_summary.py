"""A recording's ranges, summed by name."""

import dataclasses
import unicodedata
from collections.abc import Iterator

from stepscope.core import Range, Recording
from stepscope.profiling._durations import EXACT_UP_TO, Durations
from stepscope.profiling._recordings import Source, open_recording

_MOST_NAMES = 10_000
_OVERFLOW = ("(other names)", "")
_MOST_PRINTED = 50
_WIDEST_NAME = 60
_NS_PER_MS = 1e6


@dataclasses.dataclass(frozen=True)
class SummaryRow:
    """The ended ranges of one name and domain, from every process and thread."""

    name: str
    domain: str
    count: int
    total_ms: float
    self_ms: float
    """The total, less the time in ranges of the same domain that were nested directly inside."""
    median_ms: float
    p95_ms: float


@dataclasses.dataclass(frozen=True, repr=False)
class Summary:
    """Rows with the largest total first. Print it for a table, or iterate over it."""

    rows: tuple[SummaryRow, ...]
    notes: tuple[str, ...]
    """A sentence for each thing that the rows leave out."""

    def __iter__(self) -> Iterator[SummaryRow]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> SummaryRow:
        return self.rows[index]

    def __repr__(self) -> str:
        lines = _table(self.rows[:_MOST_PRINTED]) if self.rows else ["No range has ended."]
        if len(self.rows) > _MOST_PRINTED:
            lines.append(f"... and {len(self.rows) - _MOST_PRINTED:,} more with smaller totals")
        return "\n".join([*lines, *map(_printable, self.notes)])


def summarize(recording: Source) -> Summary:
    """The count, total, self time, median and 95th percentile of each name's ranges.

    `recording` is what `read` returned, or a directory. Memory stays bounded: past 1,024 ranges of
    a name, its median and p95 are within 0.25%, and names past the first 10,000 share one row.
    """
    opened = open_recording(recording)
    durations, nested, unfinished = _tally(opened)
    rows = [
        SummaryRow(
            *key,
            count=each.count,
            total_ms=each.total / _NS_PER_MS,
            self_ms=max(each.total - nested.get(key, 0), 0) / _NS_PER_MS,
            median_ms=each.quantile(0.5) / _NS_PER_MS,
            p95_ms=each.quantile(0.95) / _NS_PER_MS,
        )
        for key, each in durations.items()
    ]
    rows.sort(key=lambda row: row.total_ms, reverse=True)
    notes = [f"Ranges left out because they never ended: {unfinished:,}."] if unfinished else []
    return Summary(tuple(rows), (*notes, *opened.dropped))


Key = tuple[str, str]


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
    texts = ("name", "domain") if any(row.domain for row in rows) else ("name",)
    times = ("total", "self", "median", "p95")
    columns = [[text, *(_shorten(getattr(row, text)) for row in rows)] for text in texts]
    columns.append(["count", *(f"{row.count:,}" for row in rows)])
    columns += [
        [f"{time} ms", *(f"{getattr(row, f'{time}_ms'):,.3f}" for row in rows)] for time in times
    ]
    aligned = [_align(column, left=at < len(texts)) for at, column in enumerate(columns)]
    return ["  ".join(cells) for cells in zip(*aligned, strict=True)]


def _align(cells: list[str], *, left: bool) -> list[str]:
    widest = max(map(_width, cells))
    padded = ((cell, " " * (widest - _width(cell))) for cell in cells)
    return [cell + padding if left else padding + cell for cell, padding in padded]


def _width(text: str) -> int:
    return sum(
        0 if unicodedata.combining(each) else 2 if unicodedata.east_asian_width(each) in "WF" else 1
        for each in text
    )


def _shorten(text: str) -> str:
    text = _printable(text)
    return text if len(text) <= _WIDEST_NAME else text[: _WIDEST_NAME - 3] + "..."


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
