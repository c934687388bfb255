"""Building one ref, in a checkout and an environment of its own."""

import hashlib
import os
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from stepscope.core import StepscopeError
from stepscope.docs._git import REPOSITORY_VARIABLES, git, origin
from stepscope.docs._versions._refs import Ref
from stepscope.docs._versions._requirements import default_install, project_names
from stepscope.docs._versions._toolchain import OWN_DISTRIBUTIONS, lend_toolchain

_LINES_SHOWN = 30
_NOT_INHERITED = REPOSITORY_VARIABLES | {"PYTHONPATH", "PYTHONHOME"}


@dataclass(frozen=True)
class Recipe:
    """How every ref is built. `source` is the folder of conf.py within the repository."""

    source: str
    install: tuple[str, ...]
    sphinx_options: tuple[str, ...]

    def fingerprint(self) -> str:
        """A digest, since it is stored in the site and an index's address may hold a token."""
        return hashlib.sha256(
            repr((self.source, self.install, self.sphinx_options)).encode()
        ).hexdigest()


def build(repository: Path, ref: Ref, recipe: Recipe, output: Path) -> list[str]:
    """Write the ref's HTML to `output`, and return the first of Sphinx's warnings."""
    with tempfile.TemporaryDirectory(prefix="stepscope-docs-") as name:
        scratch = Path(name).resolve()
        checkout, environment, warnings = (
            scratch / "checkout",
            scratch / "env",
            scratch / "warnings",
        )
        source = checkout / recipe.source
        _check_out(repository, ref, checkout)
        if not (source / "conf.py").exists():
            raise StepscopeError(f"It has no {recipe.source}/conf.py.")
        paths = sysconfig.get_paths("venv", vars={"base": environment, "platbase": environment})
        python = Path(paths["scripts"], "python")
        variables = {k: v for k, v in os.environ.items() if k not in _NOT_INHERITED} | {
            "PATH": os.pathsep.join([paths["scripts"], *os.get_exec_path()]),
            "VIRTUAL_ENV": str(environment),
            "STEPSCOPE_DOCS_VERSION": ref.name,
        }
        uv, own = find_uv_bin(), project_names(checkout, source)
        _run(
            "Making its environment",
            [uv, "venv", "-p", sys.executable, environment],
            scratch,
            variables,
        )
        if arguments := recipe.install or default_install(checkout, source):
            # A ref may require these extensions. They are lent, so no index is asked for them.
            overrides = scratch / "overrides.txt"
            overrides.write_text(
                "".join(f"{n}; python_version < '0'\n" for n in OWN_DISTRIBUTIONS - own)
            )
            install: list[str | Path] = [
                uv,
                "pip",
                "install",
                "-p",
                python,
                "--overrides",
                overrides,
            ]
            _run("Installing it", [*install, *arguments], checkout, variables)
        lend_toolchain(Path(paths["purelib"]), scratch / "toolchain", withheld=own)
        sphinx: list[str | Path] = [
            python,
            "-P",
            "-m",
            "sphinx",
            "-q",
            "--no-color",
            "-w",
            warnings,
        ]
        sphinx += ["-d", scratch / "doctrees", *recipe.sphinx_options, source, output]
        _run("Sphinx", sphinx, source, variables)
        lines = warnings.read_text(encoding="utf-8").replace(f"{checkout}{os.sep}", "").splitlines()
        return [line for line in lines if line][:_LINES_SHOWN]


def _check_out(repository: Path, ref: Ref, checkout: Path) -> None:
    """A clone, not an archive: versions from tags, and source links, both ask git."""
    git(repository, "clone", "--quiet", "--shared", "--no-checkout", repository, checkout)
    git(checkout, "fetch", "--quiet", "--update-shallow", "origin", ref.path)
    git(checkout, "checkout", "--quiet", "--detach", ref.commit)
    if address := origin(repository):
        git(checkout, "config", "remote.origin.url", address)


def _run(
    task: str, command: Sequence[str | Path], folder: Path, variables: Mapping[str, str]
) -> None:
    done = subprocess.run(
        command,
        cwd=folder,
        env=variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        check=False,
    )
    if done.returncode:
        lines = [line for line in done.stdout.splitlines() if line.strip()][-_LINES_SHOWN:]
        raise StepscopeError("\n  ".join([f"{task} ended with status {done.returncode}:", *lines]))
