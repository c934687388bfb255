"""The packages, which never import each other, add up under `stepscope run`."""

import contextlib
import json
import os
import pty
import re
import subprocess
import sys
import termios
import textwrap
from pathlib import Path

import pyte
import pytest

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "plot_whole_toolkit.py"
STEPSCOPE = [sys.executable, "-m", "stepscope.runs"]


def screen_after(command, folder):
    """The lines that a real terminal shows once `command` has run in it."""
    leader, follower = pty.openpty()
    termios.tcsetwinsize(follower, (60, 120))
    screen = pyte.Screen(120, 60)
    stream = pyte.ByteStream(screen)
    with subprocess.Popen(command, cwd=folder, stdout=follower, stderr=follower) as process:
        os.close(follower)
        with open(leader, "rb", buffering=0) as output, contextlib.suppress(OSError):
            while data := output.read(4096):
                stream.feed(data)
    lines = [line.rstrip() for line in screen.display if line.strip()]
    assert process.returncode == 0, "\n".join(lines)
    return lines


@pytest.mark.needs("node")
def test_everything_lands_on_one_timeline_and_no_log_line_tears_the_bar(tmp_path, perfetto):
    lines = screen_after([*STEPSCOPE, "run", "--out", "out", EXAMPLE], tmp_path)
    log, bar = r"INFO train: the loss at step \d+ is [\d.]+", r"Epoch \[./2\]: \[32/32\] 100%[^I]*"
    for line, pattern in zip(lines, [log, bar, log, log, bar, "final loss.*"], strict=False):
        assert re.fullmatch(pattern, line)
    assert "finished, 64 steps" in lines[6]

    subprocess.run([*STEPSCOPE, "trace", "out", "-o", "trace.json.gz"], cwd=tmp_path, check=True)
    trace = perfetto.load(tmp_path / "trace.json.gz")
    assert trace.query("select name from stats where severity != 'info' and value > 0") == []
    inside_a_step = """
        select inner.name, args.key, args.display_value
        from slice as step
        join slice as inner on inner.ts between step.ts and step.ts + step.dur
        left join args on args.arg_set_id = inner.arg_set_id
        where step.name = 'step 21'
    """
    found = trace.query(inside_a_step)
    names = {name for name, *_ in found}
    assert names >= {"data", "forward", "backward", "optimizer", "encode"}
    assert any(key and key.endswith("serial_factor") and value == "4" for _, key, value in found)
    assert "the loss at step 20" in str(found)
    losses = """
        select value from counter join counter_track on track_id = counter_track.id
        where name like '%loss%' order by ts
    """
    values = [value for (value,) in trace.query(losses)]
    assert values[-1] < values[0]


def test_a_nan_made_inside_a_scope_is_traced_to_its_line_with_the_options(tmp_path):
    script = """\
        import torch
        from stepscope import OptionsScope
        from stepscope.options.nn import linear

        layer = torch.nn.Linear(64, 8)
        optimizer = torch.optim.SGD(layer.parameters(), lr=0)
        for step in range(1, 9):
            x = torch.ones(4, 64) * (1e8 if step == 5 else 1)
            with OptionsScope(partialtype="half", serial_factor=2):
                y = linear(x, layer.weight)
            y.mean().backward()
            optimizer.step()
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(script))
    options = {"cwd": tmp_path, "capture_output": True, "text": True}
    done = subprocess.run([*STEPSCOPE, "run", "--find-nan", "train.py"], check=False, **options)
    report = json.loads(
        subprocess.run([*STEPSCOPE, "report", "--json"], check=True, **options).stdout
    )
    (finding,) = report["findings"]
    assert (done.returncode, finding["kind"]) == (1, "non-finite")
    assert (finding["step"], finding["location"]) == (5, "train.py:10")
    assert finding["evidence"]["options"] == {"partialtype": "half", "serial_factor": 2}
    assert "partialtype=half" in finding["summary"]
