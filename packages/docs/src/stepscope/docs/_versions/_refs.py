"""The tags and branches of a site, and which of them is the newest."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from packaging.version import InvalidVersion, Version

from stepscope.core import StepscopeError
from stepscope.docs._git import git

_TAGS = "refs/tags/"
# A CI checkout has most branches only as the remote's. A local branch comes later, and wins.
_BRANCHES = ("refs/remotes/origin/", "refs/heads/")


@dataclass(frozen=True)
class Ref:
    """A tag or a branch. `date` is its commit's, in seconds.

    Sites keep these fields in their record, so a new one needs a default.
    """

    name: str
    path: str
    commit: str
    date: int

    @property
    def is_tag(self) -> bool:
        return self.path.startswith(_TAGS)

    @property
    def folder(self) -> str:
        return re.sub(r"[^\w.+-]", "-", self.name)

    @property
    def release(self) -> tuple[str, Version] | None:
        """The package and the version: ("core", 1.2) for core-v1.2, and ("", 1.2) for v1.2."""
        if not self.is_tag:
            return None
        for start in re.finditer(r"(?:^|[-_/@])(?=v?\d)", self.name):
            try:
                return self.name[: start.start()], Version(self.name[start.end() :])
            except InvalidVersion:
                continue
        return None


def choose_refs(repository: Path, tags: Sequence[str], branches: Sequence[str]) -> list[Ref]:
    """The refs that match the globs, in the menu's order. Each glob must match something."""
    all_tags, all_branches = _listed(repository, [_TAGS]), _listed(repository, _BRANCHES)
    if tags or branches:
        chosen = _matching(all_tags, tags, "--tags")
        chosen += _matching(all_branches, branches, "--branches")
    else:
        current = git(repository, "branch", "--show-current")
        chosen = [r for r in all_tags if r.release] + [r for r in all_branches if r.name == current]
    if not chosen:
        raise StepscopeError(
            f"{repository} has no version tag and is on no branch. Give --tags or --branches."
        )
    return in_menu_order(chosen)


def in_menu_order(refs: Iterable[Ref]) -> list[Ref]:
    """Branches, then each package's releases from the newest down, then other tags."""
    by_name = sorted(refs, key=lambda ref: ref.name)
    releases = [(ref.release, ref) for ref in by_name if ref.release]
    releases.sort(key=lambda pair: pair[0][1], reverse=True)
    releases.sort(key=lambda pair: pair[0][0])
    return [
        *(ref for ref in by_name if not ref.is_tag),
        *(ref for _, ref in releases),
        *(ref for ref in by_name if ref.is_tag and not ref.release),
    ]


def newest_releases(refs: Collection[Ref]) -> dict[str, Ref]:
    """Each package's highest version that is not a pre-release."""
    newest: dict[str, Ref] = {}
    for ref in in_menu_order(refs):
        if ref.release and not ref.release[1].is_prerelease:
            newest.setdefault(ref.release[0], ref)
    return newest


def front_page(refs: Collection[Ref]) -> Ref:
    """Where the site opens. Different packages' versions do not compare, so their dates decide."""
    newest = newest_releases(refs)
    if newest:
        return newest.get("") or max(newest.values(), key=lambda ref: ref.date)
    return min(in_menu_order(refs), key=lambda ref: ref.name not in {"main", "master"})


def _listed(repository: Path, prefixes: Sequence[str]) -> list[Ref]:
    refs = {}
    # The starred fields are those of the commit behind an annotated tag.
    fields = "%(refname) %(objectname) %(committerdate:unix) %(*objectname) %(*committerdate:unix)"
    for prefix in prefixes:
        for line in git(repository, "for-each-ref", f"--format={fields}", prefix).splitlines():
            path, *facts = line.split()
            name = path.removeprefix(prefix)
            if len(facts) > 1 and facts[-1].isdigit() and name != "HEAD":  # A tag may name a blob.
                refs[name] = Ref(name, path, facts[-2], int(facts[-1]))
    return list(refs.values())


def _matching(refs: Sequence[Ref], globs: Sequence[str], option: str) -> list[Ref]:
    for glob in globs:
        if not any(fnmatchcase(ref.name, glob) for ref in refs):
            names = ", ".join(ref.name for ref in refs[-20:]) or "none"
            raise StepscopeError(
                f"{option} {glob!r} matches nothing (there are: {names}). "
                "Quote the glob, and in a shallow clone run `git fetch --tags` first."
            )
    return [ref for ref in refs if any(fnmatchcase(ref.name, glob) for glob in globs)]
