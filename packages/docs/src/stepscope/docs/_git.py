"""Running git."""

import os
import subprocess
from pathlib import Path

from stepscope.core import StepscopeError

# Git sets these for its hooks. Inherited, they would aim every command at the user's repository.
REPOSITORY_VARIABLES = frozenset({"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR"})


class GitError(StepscopeError):
    """Git is missing, or refused a command."""


def git(folder: Path, *arguments: str | Path) -> str:
    """What `git ARGUMENTS` prints in `folder`, without the last line break."""
    variables = {k: v for k, v in os.environ.items() if k not in REPOSITORY_VARIABLES}
    try:
        done = subprocess.run(
            ["git", "-C", folder, *arguments], capture_output=True, env=variables, check=False
        )
    except FileNotFoundError:
        raise GitError("git is not on PATH. Install it.") from None
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip()
        raise GitError(f"git {arguments[0]} failed in {folder}: {reason}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def origin(folder: Path) -> str | None:
    """The address of the remote `origin`, if there is one."""
    return git(folder, "config", "--default", "", "--get", "remote.origin.url") or None
