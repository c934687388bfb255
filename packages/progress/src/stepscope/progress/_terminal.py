"""Sharing a terminal: with other bars, with log lines, and with other processes."""

import contextlib
from collections.abc import Iterator
from typing import Any, ClassVar

from tqdm import std, utils

from stepscope.progress._stream import Stream

# The thread half of tqdm's lock. Making its other half would fix multiprocessing's start method,
# and a worker that is killed while it holds that half hangs its parent.
LOCK: Any = std.TqdmDefaultWriteLock.th_lock  # type: ignore[attr-defined]
_Tqdm: Any = std.tqdm

_ERASE_RIGHT, _ERASE_BELOW = "\x1b[K", "\r\x1b[J"
_FIT_EVERY_S = 0.05  # To ask for the terminal's size is a system call.


class InPlace(_Tqdm):  # type: ignore[misc]
    """A tqdm whose line, once it has called `_take_line`, is redrawn safely among others.

    Each frame reaches a terminal in one write, with the cursor's moves to its line and back.
    So the frames of several processes cannot mix, though they share no lock.
    """

    _lock = LOCK
    _writers: ClassVar[int] = 0  # How many others are writing to the console right now.
    _line: Stream | None = None
    _drawn = False
    _cleared = False  # Since it was last drawn.
    ncols: Any
    nrows: Any

    @classmethod
    def get_lock(cls) -> Any:
        return LOCK

    def _take_line(self, stream: Stream, fit_width: bool, fit_height: bool) -> None:
        self._line, self._fits_width, self._fits_height = stream, fit_width, fit_height
        self._width, self._fit_at = self.ncols, 0.0
        self.sp: Any = _Printer(self.fp)

    def display(self, msg: str | None = None, pos: int | None = None, **options: Any) -> Any:
        line = self._line
        if line is None:
            return super().display(msg, pos, **options)
        with LOCK:
            self._drawn, self._cleared = True, False
            if InPlace._writers and not self.disable:
                return True  # `step_aside` draws it afterwards.
            if self._time() >= self._fit_at or self.ncols != self._width or self.disable:
                self._fit(line)
            if not (pos or self.pos):
                return super().display(msg, pos)  # The cursor is on this line already.
            return line.in_one_write(super().display, msg, pos)

    def clear(self, nolock: bool = False) -> None:
        with LOCK:
            if self._line is not None and self._drawn:
                self._cleared = True
                self._line.in_one_write(super().clear, True)

    def close(self) -> None:
        if self._line is None or self.disable:
            super().close()
        else:
            with LOCK:
                self._line.in_one_write(self._give_up, self._line)

    def _stays(self) -> bool:
        return bool(not self.pos if self.leave is None else self.leave)

    def _give_up(self, line: Stream) -> None:
        if self._drawn:  # Or else tqdm takes a delayed bar for one that was never shown.
            self.last_print_t: float = self.start_t + self.delay + 1
        # A bar that stays is printed where the outermost one was, and the others move down.
        stays = self._drawn and self._stays()
        others = [bar for bar in _on(line) if bar is not self] if stays else []
        if stays and self.pos:
            for bar in [self, *others]:
                bar.clear()
        super().close()
        if self._drawn and line.is_terminal:
            line.write(_ERASE_BELOW if stays else "\r")
        for bar in others:
            bar.refresh(nolock=True)

    def _fit(self, line: Stream) -> None:
        size = line.size()
        self._fits_width &= self.ncols == self._width  # Unless a width has been assigned.
        self._fit_at, self._width = self._time() + _FIT_EVERY_S, self.ncols
        if size is None:
            return
        if self._fits_height:
            self.nrows = max(size.lines - 1, 2)
        if self._fits_width:
            self.ncols = self._width = max(size.columns - 1, 1)
        # A line of the full width would lose its last character to the erasure.
        if isinstance(self.sp, _Printer):
            self.sp.erases = line.is_terminal and 0 < (self.ncols or 0) < size.columns


class _Printer:
    """tqdm's `status_printer`, for a line where another process may have left longer text."""

    def __init__(self, file: Any) -> None:
        self._file, self._width = file, 0
        self.erases = False

    def __call__(self, text: str) -> None:
        if self.erases:
            end = _ERASE_RIGHT
        else:
            plain = text.isascii() and "\x1b" not in text
            width = len(text) if plain else utils.disp_len(text)
            end, self._width = " " * (self._width - width), width
        self._file.write(f"\r{text}{end}")
        self._file.flush()


@contextlib.contextmanager
def step_aside() -> Iterator[None]:
    """Take the bars off the console while something else is written there.

    The lock is not held meanwhile, so a log handler may block, or take locks of its own.
    """
    with LOCK:
        InPlace._writers += 1
    try:
        with LOCK:
            for bar in _on_console():
                bar.clear()
            _erase_below()
        yield
    finally:
        with LOCK:
            InPlace._writers = max(InPlace._writers - 1, 0)
            for bar in _on_console():
                bar.refresh(nolock=True)


@contextlib.contextmanager
def writing_to(file: Stream) -> Iterator[None]:
    """Take the bars on that stream, other libraries' included, out of the way of a message."""
    with InPlace.external_write_mode(file=file):
        if file.is_console():
            _erase_below()
        yield


def write(text: str, file: Stream) -> None:
    """Print above the bars on that stream."""
    with writing_to(file):
        file.write(text)
        file.flush()


def forget_writers() -> None:
    """After a fork: the threads that were writing are gone."""
    InPlace._writers = 0


def _shown() -> Iterator[tuple[InPlace, Stream]]:
    for bar in list(_Tqdm._instances):
        if isinstance(bar, InPlace) and bar._drawn and bar._line is not None and not bar.disable:
            yield bar, bar._line


def _on(stream: Stream) -> list[InPlace]:
    if stream.is_console():
        return _on_console()
    return [bar for bar, line in _shown() if line == stream]


def _on_console() -> list[InPlace]:
    return [bar for bar, line in _shown() if line.is_console()]


def _erase_below() -> None:
    """Remove the bars of other processes too. They would stay behind as the text scrolls."""
    for _, line in _shown():
        if line.is_terminal:
            line.write(_ERASE_BELOW)
            line.flush()
            return
