"""Provenance graphs: where a value, a tensor or a NaN came from."""

from stepscope.tracker._drawing.draw_model import draw_model
from stepscope.tracker._drawing.view_tracker import view_tracker
from stepscope.tracker._graph import Graph, track
from stepscope.tracker._origin import Operation, Origin
from stepscope.tracker._variables import DummyTracker, Tracker, Variable

__all__ = [
    "DummyTracker",
    "Graph",
    "Operation",
    "Origin",
    "Tracker",
    "Variable",
    "draw_model",
    "track",
    "view_tracker",
]
