"""Where frames go: a terminal, plain lines or a notebook. All use of tqdm's internals is here.

A surface is a tqdm that counts nothing and shows the frame it is given. Being a tqdm, it takes
tqdm's arguments and `TQDM_*` variables, and shares the screen with other libraries' bars.
"""

import contextlib
import functools
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, ClassVar

from tqdm import std, utils

from stepscope.progress._frame import Frame, fields
from stepscope.progress._stream import Stream

# The thread half of tqdm's lock. Making its other half would fix multiprocessing's start method.
LOCK: Any = std.TqdmDefaultWriteLock.th_lock  # type: ignore[attr-defined]
_Tqdm: Any = std.tqdm


class Surface(_Tqdm):  # type: ignore[misc]
    _lock = LOCK
    monitor_interval = 0  # The ticker does the job of tqdm's monitor thread.

    least_interval: ClassVar[float] = 0.0  # Between the frames that a loop draws.
    heartbeat: ClassVar[float] = 0.5  # How long a step may last before the ticker draws.
    frame: Frame | None = None
    ncols: Any

    @property
    def format_dict(self) -> dict[str, Any]:
        width = self.ncols if isinstance(self.ncols, int) else None
        ours = fields(self.frame or Frame(), self.bar_format, width)
        return {**super().format_dict, **ours}

    def show(self, frame: Frame) -> None:
        with LOCK:
            self.frame = frame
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

    _writers: ClassVar[int] = 0  # How many others are writing to the console right now.

    def __init__(self, file: Stream, **options: Any) -> None:
        self._stream = file
        super().__init__(file=file, **options)
        self._fits_width = options.get("ncols") is None or options.get("dynamic_ncols")
        self._fits_height = options.get("nrows") is None
        self.dynamic_ncols = False

    @staticmethod
    def status_printer(file: Any) -> Any:
        # Given a standard stream, tqdm would flush both, and raise if either is a closed pipe.
        return _Tqdm.status_printer(SimpleNamespace(write=file.write, flush=file.flush))

    def refresh(self, *_: object, **__: object) -> None:
        with LOCK:
            if self.frame is not None and not Terminal._writers:
                self._fit()
                super().refresh()

    def clear(self, *_: object, **__: object) -> None:
        with LOCK:
            if self.frame is not None:
                super().clear(nolock=True)

    def finish(self, frame: Frame | None) -> None:
        with LOCK:
            if frame is not None:
                self.show(frame)
            if self.pos:
                with step_aside():  # A bar that stays is printed where the outermost one was.
                    self.close()
            else:
                self.close()

    def _fit(self) -> None:
        size = self._stream.size()
        if size is None:
            return
        if self._fits_height:
            self.nrows = max(size.lines - 1, 2)
        if self._fits_width and self.ncols != (width := max(size.columns - 1, 1)):
            self.ncols = width
            self.sp = self.status_printer(self.fp)  # The old one would pad to the old width.


@contextlib.contextmanager
def step_aside() -> Iterator[None]:
    """Take the bars off the console while something else is written there.

    The lock is not held meanwhile, so a log handler may block, or take locks of its own.
    """
    with LOCK:
        Terminal._writers += 1
    try:
        with LOCK:
            for terminal in _on_console():
                terminal.clear()
        yield
    finally:
        with LOCK:
            Terminal._writers = max(Terminal._writers - 1, 0)
            for terminal in _on_console():
                terminal.refresh()


def _on_console() -> list[Terminal]:
    bars = [bar for bar in _Tqdm._instances if isinstance(bar, Terminal)]
    return [bar for bar in bars if bar.frame is not None and bar._stream.is_console()]


def forget_writers() -> None:
    """After a fork: the threads that were writing are gone."""
    Terminal._writers = 0


def write(text: str, file: Stream) -> None:
    """Print above the bars on that stream, other libraries' included."""
    with Surface.external_write_mode(file=file):
        file.write(text)
        file.flush()


class Lines(Surface):
    """A plain line for each frame."""

    least_interval = heartbeat = 30.0

    def __init__(self, tag: str, **options: Any) -> None:
        self._tag = tag
        plain = {"ascii": True, "colour": None, "dynamic_ncols": False, "gui": True}
        super().__init__(**options | plain)
        self.ncols = None
        with LOCK:
            self._instances.discard(self)  # It needs no place on the screen.

    def display(self, *_: object, **__: object) -> None:
        text = utils.RE_ANSI.sub("", str(self)).replace("\r", "").rstrip()
        self.fp.write(f"{self._tag}{text}\n")
        self.fp.flush()

    def close(self) -> None:
        self.disable = True


@functools.cache
def widget_class() -> type[Surface] | None:
    """The surface for notebooks, if ipywidgets is installed."""
    from tqdm import notebook

    if notebook.IProgress is None:  # type: ignore[attr-defined]
        return None

    class Widget(Surface, notebook.tqdm):  # type: ignore[type-arg]
        def show(self, frame: Frame) -> None:
            if frame.total != self.total and frame.total:
                gauge = self.container.children[1]
                gauge.max, gauge.bar_style, gauge.layout.width = frame.total, "", None
            self.n, self.total = frame.n, frame.total
            super().show(frame)

    return Widget
