"""Reads what the repository says of each package: its version, its tags and its news."""

import tomllib
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from tools.release.commands import ReleaseError, git

UMBRELLA = "toolkit"
KINDS_OF_NEWS = ("added", "changed", "fixed")


@dataclass(frozen=True)
class Member:
    name: str
    version: Version
    #: The siblings that it requires, those in extras too.
    siblings: tuple[Requirement, ...]
    #: The highest version that has a tag.
    released: Version | None
    #: Whether anything but its tests differs from that tag.
    changed: bool
    #: The kinds of its changelog fragments.
    news: frozenset[str]


def folder_of(name: str) -> Path:
    return Path("packages", name)


def project_of(name: str) -> Path:
    """The folder of the package's pyproject.toml."""
    return Path() if name == UMBRELLA else folder_of(name)


def distribution_of(name: str) -> str:
    return "stepscope" if name == UMBRELLA else f"stepscope-{name}"


def tag_of(name: str, version: Version) -> str:
    return f"{name}-v{version}"


def read_members(root: Path) -> list[Member]:
    """Every package, with the umbrella last."""
    names = sorted(file.parent.name for file in root.glob("packages/*/pyproject.toml"))
    return [_read_member(root, name) for name in [*names, UMBRELLA]]


def _read_member(root: Path, name: str) -> Member:
    settings = (root / project_of(name) / "pyproject.toml").read_text(encoding="utf-8")
    project = tomllib.loads(settings)["project"]
    needs = chain(
        project.get("dependencies", []), *project.get("optional-dependencies", {}).values()
    )
    version, released = Version(project["version"]), _latest_release(root, name)
    if released and version < released:
        raise ReleaseError(
            f"{name} is at {version}, behind the tag {tag_of(name, released)}. "
            "Merge that release first."
        )
    return Member(
        name=name,
        version=version,
        siblings=tuple(Requirement(need) for need in needs if need.startswith("stepscope-")),
        released=released,
        changed=released is None or _differs(root, name, tag_of(name, released)),
        news=_read_news(root, name),
    )


def _latest_release(root: Path, name: str) -> Version | None:
    tags = git(root, "tag", "--list", f"{name}-v[0-9]*").split()
    return max((Version(tag.removeprefix(f"{name}-v")) for tag in tags), default=None)


def _differs(root: Path, name: str, tag: str) -> bool:
    folder = folder_of(name)
    return bool(git(root, "diff", "--name-only", tag, "HEAD", "--", folder, f":!{folder}/tests"))


def _read_news(root: Path, name: str) -> frozenset[str]:
    kinds = set()
    for fragment in (root / folder_of(name)).glob("changes/[!.]*"):
        kind = fragment.stem.rpartition(".")[2]
        if not fragment.match("+*.*.md") or kind not in KINDS_OF_NEWS:
            raise ReleaseError(
                f"Rename {fragment.relative_to(root)} to +WORDS.KIND.md, "
                f"where KIND is one of {', '.join(KINDS_OF_NEWS)}."
            )
        kinds.add(kind)
    return frozenset(kinds)
