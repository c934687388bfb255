"""`stepscope run`, `report` and `trace`, on a script with our annotations and with nvtx's."""

import subprocess
import sys

import pytest

from stepscope.core import read
from stepscope.profiling import summarize

SCRIPT = """
import logging, subprocess, sys
import nvtx
from stepscope.profiling import annotate, counter
from stepscope.runs import step

for number in range(1, 6):
    with step(), annotate("ours"), nvtx.annotate("theirs", domain="lib", payload=number):
        counter("number", number)
logging.warning("done")
subprocess.run([sys.executable, "-c", "import nvtx; nvtx.annotate('child')(int)()"], check=True)
"""


def stepscope(*arguments, cwd, status=0):
    command = [sys.executable, "-m", "stepscope.runs", *arguments]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nvtx")
    (folder / "train.py").write_text(SCRIPT)
    stepscope("run", "--out", "captured", "--capture-nvtx", "train.py", cwd=folder)
    return folder


def counts(directory):
    return {(row.name, row.domain): row.count for row in summarize(read(directory))}


def test_capture_records_nvtxs_ranges_beside_ours_and_nothing_twice(folder):
    assert counts(folder / "captured") == {("ours", ""): 5, ("theirs", "lib"): 5, ("child", ""): 1}


def test_without_the_flag_only_ours_are_recorded(folder):
    stepscope("run", "--out", "plain", "train.py", cwd=folder)
    assert counts(folder / "plain") == {("ours", ""): 5}


def test_the_report_has_the_table_of_ranges(folder):
    rows = [line.split() for line in stepscope("report", "captured", cwd=folder).splitlines()]
    assert any("theirs" in " ".join(row) and "5" in row for row in rows)


@pytest.mark.needs("node")
def test_the_trace_opens_in_perfetto(folder, perfetto):
    stepscope("trace", "captured", "-o", "all.json.gz", cwd=folder)
    trace = perfetto.load(folder / "all.json.gz")
    slices = dict(trace.query("select name, count(*) as n from slice group by name"))
    expected = {"ours": 5, "theirs": 5, "child": 1, "step 1": 1, "step 5": 1, "WARNING: done": 1}
    assert slices.items() >= expected.items()


@pytest.mark.needs("node")
def test_a_trace_of_some_steps_holds_only_those(folder, perfetto):
    stepscope("trace", "captured", "--steps", "2-3", "-o", "some.json", cwd=folder)
    trace = perfetto.load(folder / "some.json")
    assert trace.query("select value from counter order by ts") == [(2,), (3,)]
    assert trace.query("select name from slice where category = 'step'") == [
        ("step 2",),
        ("step 3",),
    ]
