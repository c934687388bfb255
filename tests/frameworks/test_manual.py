"""The code in the READMEs and the manual runs.

A page's `python` blocks run in order, as one script. One that starts with `# NAME.py` is saved by
that name instead, and then the page's `sh` blocks run too. Elsewhere, `stepscope` commands are
checked against the command line's grammar.
"""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from stepscope.runs._cli import stepscope

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("packages/*/README.md")]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL
    )


WITH_CODE = sorted(str(page.relative_to(ROOT)) for page in PAGES if blocks(page, "python"))
SHELL = "".join(block for page in PAGES for block in blocks(page, "sh"))
COMMANDS = sorted(set(re.findall(r"^(?:srun )?stepscope (.*)", SHELL, re.MULTILINE)))


def run(command, folder):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stderr + done.stdout


@pytest.mark.parametrize("name", WITH_CODE)
def test_the_code_runs(name, tmp_path):
    page, script, said = ROOT / name, "", ""
    for block in blocks(page, "python"):
        if named := re.match(r"# (\w+\.py)\n", block):
            (tmp_path / named[1]).write_text(block, "utf-8")
        else:
            script += block
    if any(tmp_path.iterdir()):
        said = run(["sh", "-ec", "".join(blocks(page, "sh"))], tmp_path)
    (tmp_path / "page.py").write_text(script, "utf-8")
    run([sys.executable, "page.py"], tmp_path)
    if page.name == "getting-started.md":
        promised = re.search(r"points at `(.*?)`", page.read_text("utf-8"))[1]
        assert re.search(rf"input-bound.*{promised}.*data [^\n]*faster", said, re.DOTALL)


@pytest.mark.parametrize("line", COMMANDS)
def test_the_commands_are_real(line):
    name, *words = shlex.split(line, comments=True)
    assert stepscope.commands[name].make_context(name, words).params
