"""The virtual environment in which one ref is built. uv and Sphinx run here, and nowhere else."""

import os
import platform
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from stepscope.core import StepscopeError
from stepscope.docs._git import REPOSITORY_VARIABLES
from stepscope.docs._versions._plan import Plan
from stepscope.docs._versions._settings import Setting
from stepscope.docs._versions._toolchain import (
    OWN_DISTRIBUTIONS,
    installed,
    lend_toolchain,
    unlendable,
)

LINES_SHOWN = 30
_NOT_INHERITED = REPOSITORY_VARIABLES | {"PYTHONPATH", "PYTHONHOME"}
_THIS_PYTHON = platform.python_version()
_FACTS = """
import sys, sysconfig
print("%d.%d.%d" % sys.version_info[:3])
print(sysconfig.get_path("purelib"))
"""


class Environment:
    """Its files lie in `scratch`. `version` is the ref's name, for conf.py to read."""

    def __init__(self, scratch: Path, version: str, notes: list[str]) -> None:
        self._scratch, self._root, self._notes = scratch, scratch / "env", notes
        scripts = sysconfig.get_path("scripts", "venv", vars={"base": self._root})
        self._python = Path(scripts, "python")
        self._variables = {k: v for k, v in os.environ.items() if k not in _NOT_INHERITED} | {
            "PATH": os.pathsep.join([scripts, *os.get_exec_path()]),
            "VIRTUAL_ENV": str(self._root),
            "STEPSCOPE_DOCS_VERSION": version,
        }

    def create(self, checkout: Path, plan: Plan, own: set[str]) -> None:
        """Install what is planned, and lend the other tools, but none of the checkout's `own`."""
        self._make(plan.python)
        # A ref may require these extensions. They are lent, so no index is asked for them.
        never = [f"{name}; python_version < '0'" for name in OWN_DISTRIBUTIONS - own]
        for arguments in plan.installs:
            self._install(checkout, "--overrides", never, arguments)
        facts = self._run("Its Python", self._scratch, self._python, "-I", "-c", _FACTS)
        version, folder = facts.splitlines()[-2:]
        site_packages = Path(folder)
        if tools := unlendable(site_packages, version, withheld=own):
            pins = [f"{name}=={number}" for name, number in installed(site_packages).items()]
            for tool in tools:
                # The ref's versions stay. If they shut out the theme, it cannot be the one in use.
                try:
                    self._install(self._scratch, "--constraints", pins, [tool])
                except StepscopeError:
                    if tool == "sphinx":
                        raise
        lend_toolchain(site_packages, self._scratch / "toolchain", version, withheld=own)

    def run_sphinx(self, plan: Plan, *arguments: str | Path) -> None:
        # Read the Docs has the folder of conf.py on the path. Only it gives a Python without -P.
        safe_path = [] if plan.like_read_the_docs else ["-P"]
        self._run("Sphinx", plan.source, self._python, *safe_path, "-m", "sphinx", *arguments)

    def _make(self, python: Setting | None) -> None:
        task, command = "Making its environment", (find_uv_bin(), "venv", self._root, "-p")
        if python is not None and not f"{_THIS_PYTHON}.".startswith(f"{python.text()}."):
            try:
                # pyenv's shims run only the versions that this variable names.
                self._run(task, self._scratch, *command, python.text(), PYENV_VERSION=python.text())
            except StepscopeError:
                self._notes.append(
                    f"{python} is {python.text()}, which uv could not find or download, "
                    f"so Python {_THIS_PYTHON} is used."
                )
            else:
                return
        self._run(task, self._scratch, *command, sys.executable)

    def _install(self, folder: Path, option: str, lines: list[str], wanted: Sequence[str]) -> None:
        """Install what is `wanted`, with a file of these `lines` given to `option`."""
        file = self._scratch / "lines.txt"
        file.write_text("\n".join(lines), encoding="utf-8")
        command = find_uv_bin(), "pip", "install", "-p", self._python, option, file
        self._run("Installing it", folder, *command, *wanted)

    def _run(self, task: str, folder: Path, *command: str | Path, **variables: str) -> str:
        done = subprocess.run(
            command,
            cwd=folder,
            env=self._variables | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            check=False,
        )
        if done.returncode:
            lines = [line for line in done.stdout.splitlines() if line.strip()][-LINES_SHOWN:]
            headline = f"{task} ended with status {done.returncode}:"
            raise StepscopeError("\n  ".join([headline, *lines]))
        return done.stdout
