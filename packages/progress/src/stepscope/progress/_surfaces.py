"""Where frames go: a terminal, plain lines or a notebook.

A surface is a tqdm that counts nothing and shows the frame it is given. Being a tqdm, it takes
tqdm's arguments and `TQDM_*` variables, and shares the screen with other libraries' bars.
"""

import functools
from typing import Any, ClassVar

from tqdm import std, utils

from stepscope.progress._frame import Frame, fields
from stepscope.progress._stream import Stream
from stepscope.progress._terminal import LOCK, InPlace

LINE_EVERY_S = 30.0
HEARTBEAT_S = 0.5  # How long a step may last before the ticker redraws a bar.


class Surface(InPlace):
    monitor_interval = 0  # The ticker does the job of tqdm's monitor thread.

    least_interval: ClassVar[float] = 0.0  # Between the frames that a loop draws.
    heartbeat: ClassVar[float] = HEARTBEAT_S
    frame: Frame | None = None

    @property
    def format_dict(self) -> dict[str, Any]:
        width = self.ncols if isinstance(self.ncols, int) else None
        ours = fields(self.frame or Frame(), self.bar_format, width)
        return {**super().format_dict, **ours}

    def show(self, frame: Frame) -> None:
        with LOCK:
            self.frame, self.n, self.total = frame, frame.n, frame.total
            self.last_print_t = self.start_t + self.delay + 1  # Tells `close` that there is a bar.
            self.refresh()

    def finish(self, frame: Frame | None) -> None:
        """Show a last frame, if there is one, and give up the place on the screen."""
        with LOCK:
            if frame is not None:
                self.show(frame)
            self.close()

    def refresh(self, *_: object, **__: object) -> None:
        # tqdm's own keeps the lock for good if Ctrl-C lands in it.
        with LOCK:
            if self.frame is not None and not self.disable:
                self.display()

    def __str__(self) -> str:
        try:
            return str(super().__str__())
        except (TypeError, ValueError):  # Such as {rate:.1f}, before there is a rate.
            return ""


class Terminal(Surface):
    """A line that is redrawn in place."""

    def __init__(self, file: Stream, **options: Any) -> None:
        super().__init__(file=file, **options)
        fit_width = bool(options.get("ncols") is None or options.get("dynamic_ncols"))
        self.dynamic_ncols = False
        if not self.disable:
            self._take_line(file, fit_width, options.get("nrows") is None)

    @staticmethod
    def status_printer(file: Any) -> None:
        """None. Given a standard stream, tqdm's flushes both, and raises on a closed pipe."""


class Lines(Surface):
    """A plain line for each frame."""

    least_interval = heartbeat = LINE_EVERY_S

    def __init__(self, tag: str, **options: Any) -> None:
        self._tag = tag
        plain = {"ascii": True, "colour": None, "dynamic_ncols": False, "gui": True}
        super().__init__(**options | plain)
        self.ncols = None
        with LOCK:
            self._instances.discard(self)  # It needs no place on the screen.

    def display(self, *_: object, **__: object) -> None:
        print_line(self._tag + str(self), self.fp)

    def close(self) -> None:
        self.disable = True


def print_line(text: str, file: Any) -> None:
    """Write a frame as one plain line."""
    file.write(utils.RE_ANSI.sub("", text).replace("\r", "").rstrip() + "\n")
    file.flush()


@functools.cache
def class_like(custom: type) -> type[Surface]:
    """A surface that is drawn by another subclass of tqdm."""
    return Terminal if custom is std.tqdm else type(custom.__name__, (Surface, custom), {})


@functools.cache
def widget_class() -> type[Surface] | None:
    """The surface for notebooks, if ipywidgets is installed."""
    from tqdm import notebook

    if notebook.IProgress is None:  # type: ignore[attr-defined]
        return None

    class Widget(Surface, notebook.tqdm):  # type: ignore[type-arg, misc]
        def show(self, frame: Frame) -> None:
            if frame.total != self.total and frame.total:
                gauge = self.container.children[1]
                gauge.max, gauge.bar_style, gauge.layout.width = frame.total, "", None
            super().show(frame)

    return Widget
