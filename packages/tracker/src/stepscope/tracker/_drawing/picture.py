"""A picture as plain data: what to show, with no word of DOT."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

INK = "#1f2933"
MUTED = "#5f6b7a"
ALARM = "#c92a2a"


class Look(NamedTuple):
    """How a node or a frame is painted."""

    fill: str
    line: str
    shape: Literal["box", "ellipse", "plain"] = "box"
    bold: bool = False


PALETTE = (
    Look("#dbeafe", "#5b8fd9"),
    Look("#ffedd5", "#e0964a"),
    Look("#ede9fe", "#9580db"),
    Look("#ccfbf1", "#3aaa99"),
    Look("#fef9c3", "#c4a92c"),
    Look("#fce7f3", "#d17bab"),
    Look("#e3f2c9", "#86a844"),
    Look("#eadfd5", "#a4866b"),
)
NEUTRAL = Look("#f1f3f5", "#9aa5b1")
VALUE = Look("#ffffff", "#7b8794", "ellipse")
TAINTED = Look("#ffe9e9", "#ee8c8c")


class Node(NamedTuple):
    """A title, with lines of smaller `details` under it. All of it is shown as typed."""

    title: str
    look: Look
    details: tuple[str, ...] = ()


class Edge(NamedTuple):
    """An arrow between two indices into `Picture.nodes`."""

    tail: int
    head: int
    style: Literal["solid", "dashed", "alarm", "dashed alarm"] = "solid"
    label: str = ""


@dataclass(slots=True)
class Frame:
    """A border around nodes and other frames. The top one has none, and titles the picture."""

    title: str = ""
    look: Look = NEUTRAL
    nodes: list[int] = field(default_factory=list)
    frames: list["Frame"] = field(default_factory=list)
    subtitle: str = ""


@dataclass
class Picture:
    """`narrow` tells the user how to get a smaller picture, should this one be too large."""

    narrow: str
    nodes: list[Node] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    top: Frame = field(default_factory=Frame)
    legend: dict[str, Look] = field(default_factory=dict)

    def add(self, node: Node, frame: Frame | None = None) -> int:
        """Place `node` in `frame`, or at the top, and return its index."""
        (frame or self.top).nodes.append(len(self.nodes))
        self.nodes.append(node)
        return len(self.nodes) - 1
