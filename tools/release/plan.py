"""Decides which packages to release, and at which versions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tools.release.members import UMBRELLA, Member, distribution_of, tag_of


@dataclass(frozen=True)
class Release:
    member: Member
    version: Version
    #: The siblings whose minimum it raises, by distribution.
    minimums: Mapping[str, Version]

    @property
    def tag(self) -> str:
        return tag_of(self.member.name, self.version)


def sibling_range(version: Version) -> str:
    """From `version` up to the next major release, or the next minor one before 1.0."""
    return f">={version},<{version.major + 1 if version.major else f'0.{version.minor + 1}'}"


def make_plan(members: Sequence[Member]) -> list[Release]:
    """The packages that changed, those whose ranges would shut these out, and the umbrella."""
    *packages, umbrella = members
    assert umbrella.name == UMBRELLA
    current = {distribution_of(member.name): member.version for member in packages}
    new = {distribution_of(m.name): _bump(m, "added" in m.news) for m in packages if m.changed}
    # These take a patch, which stays inside the ranges of whatever requires them in turn.
    for member in packages:
        if any(new[n.name] not in n.specifier for n in member.siblings if n.name in new):
            new.setdefault(distribution_of(member.name), _bump(member, feature=False))

    versions = current | new
    plan = [
        Release(member, new[distribution_of(member.name)], _raised_minimums(member, versions))
        for member in packages
        if distribution_of(member.name) in new
    ]
    if plan or umbrella.changed or umbrella.version != umbrella.released:
        feature = any("added" in member.news for member in members)
        plan.append(Release(umbrella, _bump(umbrella, feature), dict(sorted(new.items()))))
    return plan


def _bump(member: Member, feature: bool) -> Version:
    old = member.version
    if old != member.released:  # A first release, or a version that was chosen by hand.
        return old
    minor, patch = (old.minor + 1, 0) if feature else (old.minor, old.micro + 1)
    return Version(f"{old.major}.{minor}.{patch}")


def _raised_minimums(member: Member, versions: Mapping[str, Version]) -> dict[str, Version]:
    """A release is tested only with its siblings' newest versions, so it must ask for those."""
    return {
        need.name: versions[need.name]
        for need in member.siblings
        if need.specifier != SpecifierSet(sibling_range(versions[need.name]))
    }
