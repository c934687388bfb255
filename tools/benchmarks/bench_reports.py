"""Reports on large runs.

`stepscope report --html` on generated recordings of 30 ms steps, with their phases, stack samples
and memory readings, and with one straggler, which the report must name. Time and peak memory are
those of the whole command, with the files in the page cache.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from generated_runs import write_run
from measure import Row

SIZES = [(8, 250_000), (8, 1_000_000), (256, 10_000), (1024, 10_000)]


def generate(directory: str, ranks: int, steps: int) -> None:
    noise = np.random.default_rng(0).uniform(0.9, 1.1, (ranks, steps, 5))
    phases = noise * (0.001, 0.006, 0.021, 0.001, 0.001)
    phases[5] += (0.01, 0, -0.01, 0, 0)
    write_run(Path(directory), phases)


def run() -> Iterator[Row]:
    for ranks, steps in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            # Elsewhere, because a child's peak memory starts from its parent's.
            subprocess.run([sys.executable, __file__, folder, str(ranks), str(steps)], check=True)
            page = os.path.join(folder, "page.html")
            command = [sys.executable, "-m", "stepscope.runs", "report", "--json", "--html", page]
            start = time.perf_counter()
            with subprocess.Popen([*command, folder], stdout=subprocess.PIPE) as child:
                assert child.stdout
                first = json.load(child.stdout)["findings"][0]
                gigabytes = os.wait4(child.pid, 0)[2].ru_maxrss * 1024 / 1e9
            seconds, megabytes = time.perf_counter() - start, os.path.getsize(page) / 1e6
        assert (first["kind"], first["rank"]) == ("straggler", 5)
        yield Row(
            f"{ranks:,} ranks × {steps:,} steps",
            f"{seconds:.1f} s, {gigabytes:.2f} GB, a page of {megabytes:.1f} MB",
            "",
            "20 s, 2 GB, 5 MB",
            seconds <= 20 and gigabytes <= 2 and megabytes < 5,
        )


if __name__ == "__main__":
    generate(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
