"""CONTRIBUTING's adapter, probe and finding work, with nothing but an entry in each registry."""

import re
from pathlib import Path

import joblib
import torch

from stepscope.core import read
from stepscope.runs import monitor
from stepscope.runs._analysis.findings.registry import DETECTORS
from stepscope.runs._capture.adapters.registry import HOOKS
from stepscope.runs._capture.probes.registry import PROBES
from stepscope.runs._render import text

PAGE = Path(__file__).parents[4] / "CONTRIBUTING.md"


def test_the_three_examples(shell, monkeypatch, capsys):
    names = {}
    for example in re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL):
        exec(example, names)
    monkeypatch.setattr("stepscope.runs._capture.lifecycle.HOOKS", HOOKS + names["HOOKS"])
    monkeypatch.setattr(
        "stepscope.runs._capture.session.PROBES", [*PROBES, names["CollectorProbe"]]
    )
    monkeypatch.setattr(
        "stepscope.runs._analysis.diagnose.DETECTORS", [*DETECTORS, names["DETECTOR"]]
    )
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters())
    with monitor(shell.folder / "out") as directory:
        for _ in range(3):
            model(torch.ones(1)).sum().backward()
            optimizer.step()
        joblib.dump([], shell.folder / "saved")
    assert read(directory).processes[0].table("collector").rows[:4] == b"\1\0\0\0"
    text.print_report(shell.report(), stderr=False)
    assert "Save less often." in capsys.readouterr().out
