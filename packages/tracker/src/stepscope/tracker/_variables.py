"""Variables and trackers, with which people describe their own pipelines."""

import itertools
from collections.abc import Iterable

_serial = itertools.count(1)


class Tracker:
    """How a variable was obtained, and from which `inputs`.

    Each subclass is a kind of tracker, and has its own colour in a picture.

    Attributes:
        id: Unique in this process. `highlight=` takes it.
        inputs: A list of the variables that it read.
        label: What a picture shows. With None, that is the name of the class.
    """

    def __init__(self, inputs: Iterable["Variable"] = (), label: str | None = None) -> None:
        if isinstance(inputs, str | Variable):
            raise TypeError(
                f"inputs must be a list of variables, not a {type(inputs).__name__}: "
                'write Tracker([a, b], "label") or Tracker(label="label")'
            )
        self.id = f"tracker_{next(_serial)}"
        self.inputs = list(inputs)
        self.label = label

    def __str__(self) -> str:
        return type(self).__name__ if self.label is None else str(self.label)


class DummyTracker(Tracker):
    """Computed, with no source to trace back to. A picture frames it with its variable."""


class Variable:
    """A value, and how it was obtained.

    Attributes:
        id: Unique in this process. `highlight=` takes it.
        value: Anything. A picture shows `str(value)`.
        tracker: Where it came from; by default, a new `DummyTracker`.
    """

    def __init__(self, value: object, tracker: Tracker | None = None) -> None:
        self.id = f"variable_{next(_serial)}"
        self.value = value
        self.tracker = DummyTracker() if tracker is None else tracker

    def __str__(self) -> str:
        return str(self.value)
