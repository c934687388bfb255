"""The phases of a real training loop, as an NVTX tool and as Perfetto see them."""

import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

import pytest

from stepscope.core import read
from stepscope.profiling import summarize, write_trace

TOOL_SOURCE = Path(__file__).parents[2] / "packages" / "profiling" / "tests" / "nvtx_tool.c"
PHASES = ("data", "forward", "backward", "optimizer")
SCRIPT = """
import torch
from stepscope.profiling import annotate

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for batch in torch.utils.data.DataLoader(torch.ones(12, 4), batch_size=2):
    with annotate("model"):
        loss = model(batch).sum()
    loss.backward()
    optimizer.step()
"""

pytestmark = pytest.mark.needs("cc", "node")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A run under another tool, which `--capture-nvtx` must leave in place."""
    folder = tmp_path_factory.mktemp("phases")
    header = next(f for f in importlib.metadata.files("nvidia-nvtx") if f.name == "nvToolsExt.h")
    flags = ["-shared", "-fPIC", f"-I{Path(header.locate()).parents[1]}"]
    subprocess.run(["cc", *flags, TOOL_SOURCE, "-o", folder / "tool.so"], check=True)
    (folder / "train.py").write_text(SCRIPT)
    tool = {"NVTX_INJECTION64_PATH": f"{folder}/tool.so", "NVTX_TOOL_LOG": f"{folder}/tool.log"}
    command = [sys.executable, "-m", "stepscope.runs", "run", "--out", "out", "--capture-nvtx"]
    subprocess.run([*command, "train.py"], cwd=folder, env=os.environ | tool, check=True)
    return folder


def test_the_tool_sees_each_phase_and_our_ranges(folder):
    calls = [line.split("\t") for line in (folder / "tool.log").read_text().splitlines()]
    started = [call[2] for call in calls if call[:2] == ["start", "stepscope"]]
    assert [call[2] for call in calls if call[:2] == ["end", "stepscope"]] == started
    assert " ".join(PHASES * 3) in " ".join(phase for phase in started if phase in PHASES)
    assert sum(call[:3] == ["push", "", "model"] for call in calls) == 6


def test_the_recording_has_each_phase_once(folder, perfetto):
    recording = read(folder / "out")
    assert [(row.name, row.count) for row in summarize(recording)] == [("model", 6)]
    write_trace(recording, folder / "trace.json", steps=(3, 5))
    slices = perfetto.load(folder / "trace.json").query("select name from slice order by ts")
    phases = [name for (name,) in slices if name in PHASES]
    assert phases[phases.index("data") :] == [*PHASES] * 3  # Step 2's update may just reach in.
