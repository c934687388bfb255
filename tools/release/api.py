"""Holds a release to the promise that programs written against an earlier one keep working."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import griffe

from tools.release.commands import ReleaseError, scratch_checkout
from tools.release.members import UMBRELLA, Member, folder_of, tag_of

# Griffe compares the text of an assignment, which may change while the value does not.
HARMLESS = {griffe.BreakageKind.ATTRIBUTE_CHANGED_VALUE}

Node = griffe.Object | griffe.Alias


def check_api(root: Path, member: Member) -> None:
    if member.released is None:
        return
    tag = tag_of(member.name, member.released)
    with scratch_checkout(root, tag) as earlier:
        breaks = dict.fromkeys(_breaks(_load(earlier, member), _load(root, member)))
    if breaks:
        lines = "".join(f"\n  {line}" for line in breaks)
        raise ReleaseError(f"{member.name} would break programs written against {tag}:{lines}")


def _load(root: Path, member: Member) -> Node:
    """One package at a time: over the whole namespace, griffe finds nothing."""
    module = "stepscope" if member.name == UMBRELLA else f"stepscope.{member.name}"
    source = root / folder_of(member.name) / "src"
    return griffe.load(
        module, search_paths=[source], try_relative_path=False, allow_inspection=False
    )


def _breaks(old: Node, new: Node) -> Iterator[str]:
    yield from _differences(old, new)
    # Griffe follows only exported names, and so would miss the methods of `REGISTRY`.
    successors = dict(_handed_out(new, new.path, set()))
    for route, kind in _handed_out(old, old.path, set()):
        if route not in successors:
            yield f"{route.rpartition('[')[0]}: No longer declares that it gives a {kind.name}"
            continue
        lines = _differences(kind, successors[route])
        yield from (line for line in lines if "__init__" not in line)  # Only we call that.


def _differences(old: Node, new: Node) -> Iterator[str]:
    for breakage in griffe.find_breaking_changes(old, new):
        values = breakage.old_value, breakage.new_value
        name = next((value.name for value in values if isinstance(value, griffe.Parameter)), "")
        if breakage.kind not in HARMLESS and not name.startswith("_"):
            yield f"{breakage.obj.path}{name and f'({name})'}: {breakage.kind.value}"


def _handed_out(owner: Node, route: str, above: set[str]) -> Iterator[tuple[str, Node]]:
    """The classes that public functions return and public attributes hold, by the way to each."""
    above = above | {owner.canonical_path}
    for name, member in owner.members.items():
        with suppress(griffe.AliasResolutionError):  # It belongs to another package.
            if not member.is_public:
                continue
            if member.is_module or member.is_class:
                yield from _handed_out(member, f"{route}.{name}", above)
                continue
            for index, kind in enumerate(_classes_named_by(member)):
                if kind.canonical_path not in above:
                    yield f"{route}.{name}[{index}]", kind
                    yield from _handed_out(kind, f"{route}.{name}[{index}]", above)


def _classes_named_by(member: Any) -> Iterator[Node]:
    declared = [member.annotation or member.value] if member.is_attribute else []
    if member.is_function:
        declared = [each.returns for each in member.overloads or [member]]
    for expression in declared:
        for part in expression.iterate(flat=True) if isinstance(expression, griffe.Expr) else ():
            if isinstance(part, griffe.ExprName):
                with suppress(KeyError, griffe.AliasResolutionError):  # Not one of this package's.
                    if (found := member.modules_collection[part.canonical_path]).is_class:
                        yield found
