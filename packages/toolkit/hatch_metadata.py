"""Makes the umbrella require every package in the repository, and offer their extras.

Built distributions name version ranges. But the packages are on no index, so when pip installs
the umbrella straight from the repository, it is told where each of them lies.
"""

import os
import re
import subprocess
import tomllib
from itertools import chain
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface

SIBLING = re.compile(r"stepscope-[\w-]+")


def git(root: Path, *arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], cwd=root, text=True).strip()


def is_temporary_clone(root: Path) -> bool:
    unnamed, named = root.name.startswith("pip-req-"), root.parent.name.startswith("pip-install-")
    return (unnamed or named) and (root / ".git").exists()


def location(root: Path, folder: Path) -> str:
    if not is_temporary_clone(root):
        return folder.as_uri()
    # The clone is about to be deleted, so point at its origin. pip 23 insists on a host.
    origin = git(root, "remote", "get-url", "origin").replace("file:///", "file://localhost/")
    commit = git(root, "rev-parse", "HEAD")
    return f"git+{origin}@{commit}#subdirectory={folder.relative_to(root).as_posix()}"


def read_projects(root: Path) -> dict[Path, dict[str, Any]]:
    """Each package's `[project]` table, by folder, once every sibling named is known to exist."""
    projects = {
        file.parent: tomllib.loads(file.read_text(encoding="utf-8"))["project"]
        for file in sorted(root.glob("packages/*/pyproject.toml"))
    }
    present = {project["name"] for project in projects.values()}
    for project in projects.values():
        extras = project.get("optional-dependencies", {}).values()
        for need in chain(project.get("dependencies", []), *extras):
            if (sibling := SIBLING.match(need)) and sibling[0] not in present:
                raise ValueError(
                    f"{project['name']} requires {sibling[0]}, which is not in packages/. "
                    "An installer would take a stranger's package of that name."
                )
    return projects


class MembersHook(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        root = Path(self.root)
        if (root / "PKG-INFO").exists():  # An sdist, whose requirements are settled.
            return
        required: list[str] = []
        extras: dict[str, list[str]] = {}
        for folder, project in read_projects(root).items():
            if "PIP_BUILD_TRACKER" in os.environ:
                required.append(f"{project['name']} @ {location(root, folder)}")
            else:
                required.append(f"{project['name']}~={project['version']}")
            for extra, needs in project.get("optional-dependencies", {}).items():
                if outside := [need for need in needs if not SIBLING.match(need)]:
                    extras.setdefault(extra, []).extend(outside)
        # In its own environments, hatch installs the packages itself, and as editable.
        in_workspace = os.environ.get("STEPSCOPE_WORKSPACE") == "1"
        metadata["dependencies"] = [] if in_workspace else required
        metadata["optional-dependencies"] = extras
