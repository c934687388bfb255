"""The programs that a release runs, and the one error that stops it."""

import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import environ
from pathlib import Path


class ReleaseError(Exception):
    """Why the release cannot go on, and what to do about it."""


def run(
    *command: str | Path, cwd: Path, variables: Mapping[str, str] = {}, show: bool = False
) -> str:
    """Run a command, and return its output. With `show`, the output goes to the terminal."""
    done = subprocess.run(
        command,
        cwd=cwd,
        env={**environ, **variables},
        capture_output=not show,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if done.returncode:
        output = "" if show else f"\n{done.stdout}{done.stderr}".rstrip()
        raise ReleaseError(f"`{shlex.join(map(str, command))}` failed.{output}")
    return "" if show else done.stdout.rstrip()


def git(root: Path, *arguments: str | Path) -> str:
    return run("git", *arguments, cwd=root)


@contextmanager
def scratch_checkout(root: Path, revision: str) -> Iterator[Path]:
    """A temporary working tree of the repository, on no branch."""
    with tempfile.TemporaryDirectory(prefix="stepscope-release-") as folder:
        tree = Path(folder) / "tree"
        git(root, "worktree", "add", "--detach", tree, revision)
        try:
            yield tree
        finally:
            git(root, "worktree", "remove", "--force", tree)
