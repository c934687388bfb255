"""Holds a release to the promise that programs written against an earlier one keep working."""

from pathlib import Path

import griffe

from tools.release.commands import ReleaseError, scratch_checkout
from tools.release.members import UMBRELLA, Member, folder_of, tag_of

# Griffe compares the text of an assignment, which may change while the value does not.
HARMLESS = {griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE}


def check_api(root: Path, member: Member) -> None:
    if member.released is None:
        return
    tag = tag_of(member.name, member.released)
    with scratch_checkout(root, tag) as earlier:
        found = griffe.find_breaking_changes(_load(earlier, member), _load(root, member))
        breaks = [_describe(breakage) for breakage in found if breakage.kind not in HARMLESS]
    if breaks:
        lines = "".join(f"\n  {line}" for line in breaks)
        raise ReleaseError(f"{member.name} would break programs written against {tag}:{lines}")


def _load(root: Path, member: Member) -> griffe.Object | griffe.Alias:
    """One package at a time: over the whole namespace, griffe finds nothing."""
    module = "stepscope" if member.name == UMBRELLA else f"stepscope.{member.name}"
    source = root / folder_of(member.name) / "src"
    return griffe.load(
        module, search_paths=[source], try_relative_path=False, allow_inspection=False
    )


def _describe(breakage: griffe.Breakage) -> str:
    value = breakage.old_value or breakage.new_value
    parameter = f"({value.name})" if isinstance(value, griffe.Parameter) else ""
    return f"{breakage.obj.path}{parameter}: {breakage.kind.value}"
