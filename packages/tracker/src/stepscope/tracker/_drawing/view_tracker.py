"""`view_tracker`: a picture of variables and the trackers that explain them."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterable
from pathlib import Path
from typing import Any

from stepscope.tracker._drawing.picture import (
    ALARM,
    PALETTE,
    VALUE,
    Edge,
    Frame,
    Look,
    Node,
    Picture,
)
from stepscope.tracker._drawing.render import TIMEOUT, PathLike, check_format, save

_DUMMY = Look("#d3f9d8", "#40a557")
_DUMMY_FRAME = Look("#effcf1", "green")


def view_tracker(
    root_variables: Iterable[Any],
    filename: PathLike,
    format: str = "svg",
    *,
    highlight: Iterable[Any] = (),
    timeout: float = TIMEOUT,
) -> Path:
    """Draw all that `root_variables` derive from to ``filename.format``, and return that path.

    A variable is anything with `id`, `tracker` and a `str`; a tracker is anything with `id`,
    `inputs` and a `str`. `highlight` takes variables, trackers or their ids, and marks them and
    every path through them. `format` is any that Graphviz writes, such as ``"jpg"`` or
    ``"svg:cairo"``. Layout may take `timeout` seconds.
    """
    format = check_format(format)
    path = f"{os.fspath(filename)}.{format.partition(':')[0]}"
    walk = _Walk()
    walk.add_all(_several(root_variables))
    if marked := [index for chosen in _several(highlight) for index in walk.find(chosen)]:
        _highlight(walk.picture, marked)
    return save(walk.picture, path, timeout, format)


def _several(given: Any) -> Iterable[Any]:
    # A foreign variable may be iterable itself, as one that stands for a list is.
    return [given] if isinstance(given, str) or hasattr(given, "id") else given


class _Walk:
    """Builds the picture. Variables and trackers may use the same ids, so each has a table."""

    def __init__(self) -> None:
        self.picture = Picture(narrow="Pass fewer root variables")
        self._variables: dict[Hashable, int] = {}
        self._trackers: dict[Hashable, int] = {}
        self._dummy_frames: dict[Hashable, Frame] = {}
        self._looks: dict[type, Look] = {}
        self._unfollowed: list[tuple[Any, int]] = []

    def add_all(self, roots: Iterable[Any]) -> None:
        for root in roots:
            self._variable(root)
        while self._unfollowed:
            tracker, index = self._unfollowed.pop()
            optional = tracker.id in self._dummy_frames and not hasattr(tracker, "inputs")
            given = () if optional else _field(tracker, "inputs", "tracker")
            inputs = dict.fromkeys(map(self._variable, given))
            self.picture.edges += [Edge(source, index) for source in inputs]

    def find(self, chosen: Any) -> list[int]:
        tables = [self._variables, self._trackers]
        if hasattr(chosen, "id"):
            tables = [self._variables if hasattr(chosen, "tracker") else self._trackers]
        key = getattr(chosen, "id", chosen)
        if found := [table[key] for table in tables if key in table]:
            return found
        raise ValueError(f"cannot highlight {str(chosen)!r}: the roots do not derive from it")

    def _variable(self, variable: Any) -> int:
        key = _field(variable, "id", "variable")
        if key not in self._variables:
            tracker = _field(variable, "tracker", "variable")
            source = self._tracker(tracker)
            frame = self._dummy_frames.get(tracker.id)
            index = self._variables[key] = self.picture.add(Node(str(variable), VALUE), frame)
            self.picture.edges.append(Edge(source, index, "dashed" if frame else "solid"))
        return self._variables[key]

    def _tracker(self, tracker: Any) -> int:
        key = _field(tracker, "id", "tracker")
        if key not in self._trackers:
            look, frame = self._look(type(tracker)), None
            if look is _DUMMY:
                frame = self._dummy_frames[key] = Frame(look=_DUMMY_FRAME)
                self.picture.top.frames.append(frame)
            self._trackers[key] = self.picture.add(Node(str(tracker), look), frame)
            self._unfollowed.append((tracker, self._trackers[key]))
        return self._trackers[key]

    def _look(self, kind: type) -> Look:
        if kind not in self._looks:
            dummy = any(base.__name__ == "DummyTracker" for base in kind.__mro__)
            taken = sum(look is not _DUMMY for look in self._looks.values())
            self._looks[kind] = _DUMMY if dummy else PALETTE[taken % len(PALETTE)]
            self.picture.legend[kind.__name__] = self._looks[kind]
        return self._looks[kind]


def _field(owner: Any, name: str, role: str) -> Any:
    try:
        return getattr(owner, name)
    except AttributeError as error:
        raise TypeError(
            f"a {role} needs .{name}, and this {type(owner).__name__} has none: "
            f"use a {role.title()}, or an object of the same shape"
        ) from error


def _highlight(picture: Picture, marked: list[int]) -> None:
    after = _reach(marked, [(edge.tail, edge.head) for edge in picture.edges])
    before = _reach(marked, [(edge.head, edge.tail) for edge in picture.edges])
    for index in after | before:
        node = picture.nodes[index]
        picture.nodes[index] = node._replace(look=node.look._replace(line=ALARM))
    for index in marked:
        node = picture.nodes[index]
        picture.nodes[index] = node._replace(look=node.look._replace(fill="#ffc9c9", bold=True))
    picture.edges = [
        edge._replace(style="dashed alarm" if edge.style == "dashed" else "alarm")
        if edge.tail in after or edge.head in before
        else edge
        for edge in picture.edges
    ]


def _reach(starts: list[int], steps: list[tuple[int, int]]) -> set[int]:
    onward = defaultdict(set)
    for here, there in steps:
        onward[here].add(there)
    reached, waiting = set(starts), list(starts)
    while waiting:
        fresh = onward[waiting.pop()] - reached
        reached |= fresh
        waiting += fresh
    return reached
