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
from stepscope.progress._surfaces import Lines, Surface, Terminal, class_like, widget_class
from stepscope.progress._terminal import write

Mode = Literal["auto", "bar", "lines"]

# In order, from `desc` on.
TQDM_ARGUMENTS = list(inspect.signature(tqdm.__init__).parameters)[2:-1]


def check_mode(mode: object) -> None:
    if mode not in get_args(Mode):
        raise ValueError(f"mode must be 'auto', 'bar' or 'lines', not {mode!r}")


def is_silent(all_ranks: bool) -> bool:
    """Whether this rank leaves the drawing to rank 0."""
    return not all_ranks and rank() != 0


def sharing_rank(all_ranks: bool) -> int | None:
    """This rank, if other ranks draw too."""
    return rank() if all_ranks and world_size() > 1 else None


def line_tag(all_ranks: bool) -> str:
    return "" if sharing_rank(all_ranks) is None else f"[rank {rank()}] "


def redraws(mode: Mode, all_ranks: bool, stream: Stream) -> bool:
    """Whether frames replace each other on this stream, or else are printed as lines."""
    if mode != "auto":
        return mode == "bar"
    able = _in_notebook(stream) or (stream.isatty() and os.environ.get("TERM") != "dumb")
    return able and sharing_rank(all_ranks) is None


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
    tqdm_class: type | None = None  # One that is to do the drawing, in place of ours.

    def __post_init__(self) -> None:
        check_mode(self.mode)
        custom = self.tqdm_class
        if custom is not None and not (isinstance(custom, type) and issubclass(custom, tqdm)):
            raise TypeError(f"pbar_cls must be a subclass of tqdm, not {custom!r}")
        if unknown := sorted(self.options.keys() - TQDM_ARGUMENTS):
            raise TypeError(
                f"unknown argument {unknown[0]!r}: a bar takes mode, all_ranks and tqdm's arguments"
            )
        for name in ("total", "initial"):
            check_count(name, self.options.get(name))
        if self.options.get("bar_format"):
            check_format(self.options["bar_format"])

    def open(self) -> Surface | None:
        """A new surface, or None if this process is to draw nothing."""
        if self.options.get("disable") or is_silent(self.all_ranks):
            return None
        surface = self._choose()
        return None if surface is None or surface.disable else surface

    def write(self, text: str, end: str = "\n", file: Any = None) -> None:
        """Print a line above the bars: to `file` if one was given, else to standard output."""
        file = file or self.options.get("file") or sys.stdout
        if file is not None:
            write(f"{text}{end}", Stream(file))

    def _choose(self) -> Surface | None:
        file = self.options.get("file") or sys.stderr
        if file is None:
            return None
        stream = Stream(file)
        options: dict[str, Any] = self.options | {"file": stream, "gui": False}
        if self.tqdm_class is not None:
            return class_like(self.tqdm_class)(**options)
        if self.mode != "lines" and _in_notebook(stream) and (widget := widget_class()):
            return widget(**options)
        if not redraws(self.mode, self.all_ranks, stream):
            return Lines(line_tag(self.all_ranks), **options)
        if (position := sharing_rank(self.all_ranks)) is not None:
            options.setdefault("position", position)
        return Terminal(**options)


def _in_notebook(stream: Stream) -> bool:
    ipython = sys.modules.get("IPython")
    has_kernel = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    return has_kernel and stream in (sys.stderr, sys.stdout)
