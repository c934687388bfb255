"""A bar's arguments, checked once, and the surface that they ask for."""

import inspect
import math
import os
import sys
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, get_args

from tqdm import tqdm

from stepscope.core.plugin import rank, world_size
from stepscope.progress._frame import check_format
from stepscope.progress._stream import Stream
from stepscope.progress._surfaces import Lines, Surface, Terminal, widget_class, write

Mode = Literal["auto", "bar", "lines"]

_TQDM_ARGUMENTS = set(inspect.signature(tqdm.__init__).parameters) - {"self", "iterable", "kwargs"}


def check_count(name: str, value: object) -> None:
    """Refuse now what would fail in a frame, of this bar or of any within it."""
    if value is not None and not isinstance(value, Real):
        raise TypeError(f"{name} must be an int or a float, not {value!r}")


def known_total(total: float | None) -> float | None:
    """`total`, checked. As in tqdm, infinity means that there is none."""
    check_count("total", total)
    return None if total == math.inf else total


@dataclass(frozen=True)
class Style:
    """How and where bars are drawn. `options` are tqdm's arguments."""

    mode: Mode
    all_ranks: bool
    options: dict[str, Any]

    def __post_init__(self) -> None:
        if self.mode not in get_args(Mode):
            raise ValueError(f"mode must be 'auto', 'bar' or 'lines', not {self.mode!r}")
        if unknown := sorted(self.options.keys() - _TQDM_ARGUMENTS):
            raise TypeError(
                f"unknown argument {unknown[0]!r}: a bar takes mode, all_ranks and tqdm's arguments"
            )
        for name in ("total", "initial"):
            check_count(name, self.options.get(name))
        if self.options.get("bar_format"):
            check_format(self.options["bar_format"])

    def open(self) -> Surface | None:
        """A new surface, or None if this process is to draw nothing."""
        if self.options.get("disable") or (rank() != 0 and not self.all_ranks):
            return None
        surface = self._choose()
        return None if surface is None or surface.disable else surface

    def write(self, text: str) -> None:
        """Print a line above the bars: to `file` if one was given, else to standard output."""
        file = self.options.get("file") or sys.stdout
        if file is not None:
            write(f"{text}\n", Stream(file))

    def _choose(self) -> Surface | None:
        file = self.options.get("file") or sys.stderr
        if file is None:
            return None
        stream = Stream(file)
        options: dict[str, Any] = self.options | {"file": stream, "gui": False}
        shared = self.all_ranks and world_size() > 1
        in_notebook = file in (sys.stderr, sys.stdout) and _has_notebook()

        if self.mode != "lines" and in_notebook and (widget := widget_class()):
            return widget(**options)
        redraws = in_notebook or (stream.isatty() and os.environ.get("TERM") != "dumb")
        if self.mode == "bar" or (self.mode == "auto" and redraws and not shared):
            if shared:
                options.setdefault("position", rank())
            return Terminal(**options)
        return Lines(f"[rank {rank()}] " if shared else "", **options)


def _has_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
