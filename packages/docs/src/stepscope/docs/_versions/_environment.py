"""The virtual environment in which one ref is built. uv and Sphinx run here, and nowhere else."""

import os
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from stepscope.core import StepscopeError
from stepscope.docs._git import REPOSITORY_VARIABLES
from stepscope.docs._versions._toolchain import OWN_DISTRIBUTIONS, lend_toolchain

LINES_SHOWN = 30
_NOT_INHERITED = REPOSITORY_VARIABLES | {"PYTHONPATH", "PYTHONHOME"}


class Environment:
    """Its files lie in `scratch`. `version` is the ref's name, for conf.py to read."""

    def __init__(self, scratch: Path, version: str) -> None:
        self._scratch, self._root = scratch, scratch / "env"
        paths = sysconfig.get_paths("venv", vars={"base": self._root, "platbase": self._root})
        self._python, self._site_packages = Path(paths["scripts"], "python"), Path(paths["purelib"])
        self._variables = {k: v for k, v in os.environ.items() if k not in _NOT_INHERITED} | {
            "PATH": os.pathsep.join([paths["scripts"], *os.get_exec_path()]),
            "VIRTUAL_ENV": str(self._root),
            "STEPSCOPE_DOCS_VERSION": version,
        }

    def create(self, checkout: Path, wanted: Sequence[str], own: set[str]) -> None:
        """Install what is `wanted`, and lend the other tools, but none of the checkout's `own`."""
        uv, python = find_uv_bin(), sys.executable
        self._run("Making its environment", self._scratch, uv, "venv", "-p", python, self._root)
        if wanted:
            # A ref may require these extensions. They are lent, so no index is asked for them.
            never = [f"{name}; python_version < '0'\n" for name in OWN_DISTRIBUTIONS - own]
            overrides = self._scratch / "overrides.txt"
            overrides.write_text("".join(never), encoding="utf-8")
            options = "-p", self._python, "--overrides", overrides
            self._run("Installing it", checkout, uv, "pip", "install", *options, *wanted)
        lend_toolchain(self._site_packages, self._scratch / "toolchain", withheld=own)

    def run_sphinx(self, folder: Path, *arguments: str | Path) -> None:
        self._run("Sphinx", folder, self._python, "-P", "-m", "sphinx", *arguments)

    def _run(self, task: str, folder: Path, *command: str | Path) -> None:
        done = subprocess.run(
            command,
            cwd=folder,
            env=self._variables,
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
