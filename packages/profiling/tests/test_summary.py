import random
import tracemalloc

import numpy as np
import pytest

from stepscope.core import Range, read, record
from stepscope.profiling import annotate, end_range, start_range, summarize
from stepscope.profiling._durations import Durations


def test_rows_agree_with_the_ranges(out):
    with record(out):
        for size in range(20):
            with annotate("outer"), annotate("outer", domain="lib"), annotate("inner"):
                sum(range(size * 100))
    recording = read(out)
    rows = summarize(recording)
    assert [(row.name, row.domain) for row in rows] == [
        ("outer", ""),
        ("outer", "lib"),
        ("inner", ""),
    ]
    for row in rows:
        ranges = recording.processes[0].events(Range)
        ms = [(r.end - r.start) / 1e6 for r in ranges if r.label[:2] == (row.name, row.domain)]
        expected = (20, sum(ms), *np.percentile(ms, [50, 95]))
        assert (row.count, row.total_ms, row.median_ms, row.p95_ms) == pytest.approx(expected)
    assert rows[0].self_ms == pytest.approx(rows[0].total_ms - rows[2].total_ms)
    assert rows[1].self_ms == rows[1].total_ms


def test_the_table_keeps_names_as_text_and_says_what_it_left_out(out):
    with record(out):
        with annotate("中文"), annotate("a\n\x1b[2J\ud800"):
            pass
        unfinished = start_range("unfinished")
    end_range(unfinished)
    header, wide, odd, note = str(summarize(out)).splitlines()
    assert " ".join(header.split()) == "name count total ms self ms median ms p95 ms"
    assert odd.startswith(r"a\n\x1b[2J\ud800 ")
    assert len(header) == len(odd) == len(wide) + 2
    assert note == "Ranges left out because they never ended: 1."


def test_an_empty_recording_says_so(out):
    with record(out):
        pass
    assert not summarize(out)
    assert str(summarize(out)) == "No range has ended."


def test_endless_names_share_a_row(out):
    with record(out):
        for number in range(10_050):
            with annotate(f"item {number}"):
                pass
    summary = summarize(out)
    assert len(summary) == 10_001
    assert [row.count for row in summary if row.name == "(other names)"] == [50]
    assert str(summary).endswith("... and 9,951 more with smaller totals")


def test_quantiles_of_many_durations_are_close_and_take_little_memory():
    rng, durations = random.Random(0), Durations()
    values = [round(rng.lognormvariate(12, 1)) for _ in range(50_000)]
    tracemalloc.start()
    for at in range(0, len(values), 1000):
        durations.recent.extend(values[at : at + 1000])
        durations.fold()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 200_000
    assert (durations.count, durations.total) == (len(values), sum(values))
    found = [durations.quantile(0.5), durations.quantile(0.95)]
    assert found == pytest.approx(np.percentile(values, [50, 95]), rel=0.0026)
