"""Sphinx extensions.

A fresh HTML build of 1,000 functions in 20 modules, in a new process, with autodoc and napoleon:
with all of `stepscope.docs`, source links included, and without it. Sphinx alone cannot document
wrapped kernels, so it gets the same functions bare, without their hidden parameter. Each figure is
the least processor time of eight builds, taken in turns.
"""

import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from measure import Row

MODULES, FUNCTIONS, ROUNDS = 20, 50, 8
KERNEL = """
class Kernel:
    def __init__(self, fn):
        self.fn = fn
"""
FUNCTION = '''
{decorators}def function_{number}(x: int, block: int = 128{hidden}) -> int:
    """Do the work numbered {number}.

    Args:
        x: The input.
        block: The size of a block.
    """
    return x + block
'''
OURS = """
extensions.append("stepscope.docs")
stepscope_wrappers = {"kernel.Kernel": "fn"}
stepscope_repository = "https://github.com/team/project"
"""


def write_project(folder: Path, settings: str, decorators: str = "", hidden: str = "") -> Path:
    folder.mkdir()
    files = {
        "conf.py": f'extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]\n{settings}',
        "kernel.py": KERNEL,
        "index.rst": "API\n===\n\n.. toctree::\n   :glob:\n   :maxdepth: 1\n\n   ops*\n",
    }
    for name in (f"ops{index}" for index in range(MODULES)):
        files[f"{name}.rst"] = f"{name}\n=====\n\n.. automodule:: {name}\n   :members:\n"
        files[f"{name}.py"] = "from kernel import Kernel\n" + "".join(
            FUNCTION.format(decorators=decorators, number=number, hidden=hidden)
            for number in range(FUNCTIONS)
        )
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    who = ["-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid"]
    for command in (["init", "-q"], ["add", "."], [*who, "commit", "-qm", "Add the project"]):
        subprocess.run(["git", *command], cwd=folder, check=True)
    return folder


def build_seconds(project: Path) -> float:
    with tempfile.TemporaryDirectory() as output:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(
            [sys.executable, "-m", "sphinx", "-qW", ".", output], cwd=project, check=True
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        page = Path(output, "ops0.html").read_text(encoding="utf-8")
    if page.count('class="py function"') != FUNCTIONS or "_builder" in page:
        raise RuntimeError(f"the build of {project.name} did not document what it should")
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def run() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        projects = [
            write_project(Path(folder, "stock"), ""),
            write_project(Path(folder, "plain"), OURS),
            write_project(Path(folder, "wrapped"), OURS, "@Kernel\n@Kernel\n", ", _builder=None"),
        ]
        rounds = [[build_seconds(project) for project in projects] for _ in range(ROUNDS)]
    stock, plain, wrapped = map(min, zip(*rounds, strict=True))
    for what, ours in [("1,000 plain functions", plain), ("1,000 doubly wrapped kernels", wrapped)]:
        figure = f"{ours:.2f} s ({ours / stock - 1:+.1%})"
        yield Row(what, figure, f"Sphinx alone: {stock:.2f} s", "at most +10%", ours <= stock * 1.1)
