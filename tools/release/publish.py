"""Brings a tested release into the real checkout: all of it, or none."""

import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from tools.release.commands import ReleaseError, git
from tools.release.members import distribution_of
from tools.release.plan import Release


def require_clean(root: Path) -> None:
    if changes := git(root, "status", "--porcelain", "--untracked-files=all"):
        raise ReleaseError(f"Commit or remove these changes first:\n{changes}")


def publish(root: Path, commit: str, plan: Sequence[Release], files: Sequence[Path]) -> None:
    require_clean(root)
    if git(root, "rev-parse", "HEAD") != git(root, "rev-parse", f"{commit}^"):
        raise ReleaseError("HEAD moved while the release was being tested. Release again.")
    dist = root / "dist"
    dist.mkdir(exist_ok=True)
    with ExitStack() as undo:
        for file in files:
            undo.callback((dist / file.name).unlink, missing_ok=True)
            shutil.copy(file, dist)
        for release in plan:
            title = f"{distribution_of(release.member.name)} {release.version}"
            git(root, "tag", "--annotate", "--message", title, release.tag, commit)
            undo.callback(git, root, "tag", "--delete", release.tag)
        git(root, "merge", "--ff-only", commit)
        undo.pop_all()
