"""Writes a release into a working tree: its version, its siblings' ranges and its changelog."""

import sys
from pathlib import Path
from typing import Any

import tomlkit
from packaging.requirements import Requirement

from tools.release.commands import run
from tools.release.members import distribution_of, folder_of, project_of
from tools.release.plan import Release, sibling_range

TOWNCRIER_SETTINGS = Path(__file__).with_name("towncrier.toml")
CHANGELOG_HEAD = "# Changes to {}\n\n<!-- towncrier release notes start -->\n"


def write_versions(root: Path, release: Release) -> None:
    file = root / project_of(release.member.name) / "pyproject.toml"
    settings: Any = tomlkit.parse(file.read_text(encoding="utf-8"))
    project = settings["project"]
    project["version"] = str(release.version)
    extras = project.get("optional-dependencies", {}).values()
    for needs in [project.get("dependencies", []), *extras]:
        for index, need in enumerate(map(Requirement, needs)):
            if need.name in release.minimums:
                with_extras = f"[{','.join(sorted(need.extras))}]" if need.extras else ""
                versions = sibling_range(release.minimums[need.name])
                marker = f"; {need.marker}" if need.marker else ""
                needs[index] = f"{need.name}{with_extras}{versions}{marker}"
    file.write_text(tomlkit.dumps(settings), encoding="utf-8")


def write_changelog(root: Path, release: Release) -> None:
    folder, name = root / folder_of(release.member.name), distribution_of(release.member.name)
    changelog = folder / "CHANGELOG.md"
    if not changelog.exists():
        changelog.write_text(CHANGELOG_HEAD.format(name), encoding="utf-8")
    (folder / "changes").mkdir(exist_ok=True)
    if release.minimums and release.member.released:
        needs = ", ".join(f"{sibling} {version}" for sibling, version in release.minimums.items())
        fragment = folder / "changes" / "+raised-minimums.changed.md"
        fragment.write_text(f"Requires at least {needs}.\n", encoding="utf-8")
    run(
        *(sys.executable, "-m", "towncrier", "build", "--yes", "--config", TOWNCRIER_SETTINGS),
        *("--dir", folder, "--name", name, "--version", str(release.version)),
        cwd=root,
    )
