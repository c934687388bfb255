"""The scopes that are open in this thread and task: an immutable chain in a context variable."""

from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, Protocol, TypeAlias


class Owner(Protocol):
    """What can be opened: a scope, a snapshot, or the boundary of a generator."""

    _values: dict[str, Any]


# All values in force from scopes, the link below, the owner, and the owner's note for its exit.
# A bare tuple, because one is built for each entry.
Link: TypeAlias = tuple[dict[str, Any], "Link | None", Owner | None, Any]

_top: ContextVar[Link] = ContextVar("stepscope.options", default=({}, None, None, None))
# Bound once, since Python 3.11 makes a new method object for each call on an imported name.
get_top, set_top = _top.get, _top.set


def push(owner: Owner, note: object = None) -> None:
    """Open `owner` on top of all that is open."""
    below = get_top()
    set_top(({**below[0], **owner._values}, below, owner, note))


def cut(owner: Owner) -> tuple[Any, list[Link]]:
    """Close `owner`'s latest entry and all above it. Returns its note, and those links.

    Does nothing if `owner` is not open here, as when another thread collects a generator.
    """
    above: list[Link] = []
    link = get_top()
    while (below := link[1]) is not None:
        # By its values, since a scope that compiled code left open has a stand-in for an owner.
        if link[2] is not None and link[2]._values is owner._values:
            set_top(below)
            return link[3], above
        above.append(link)
        link = below
    return None, []


def reopen(above: list[Link]) -> None:
    """Put links that `cut` took off on top of whatever is open now."""
    for _, _, owner, note in reversed(above):
        assert owner is not None
        push(owner, note)


def pop(owner: Owner) -> Any:
    """Close `owner`'s latest entry alone, even out of order, and return its note."""
    _, below, latest, note = get_top()
    if latest is owner and below is not None:
        set_top(below)
        return note
    note, above = cut(owner)
    reopen(above)
    return note


def owners() -> Iterator[Owner]:
    """All that is open, innermost first."""
    _, below, owner, _ = get_top()
    while below is not None and owner is not None:
        yield owner
        _, below, owner, _ = below
