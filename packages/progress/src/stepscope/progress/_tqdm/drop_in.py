"""The class itself. It overrides where frames go and when tensors are read, and little else."""

import contextlib
import os
import sys
import time
import warnings
from collections.abc import AsyncIterable, Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Generic, Self, TypeVar

from tqdm import std

from stepscope.progress import _style, _ticker
from stepscope.progress._stream import Stream
from stepscope.progress._style import Mode
from stepscope.progress._terminal import LOCK, InPlace, writing_to
from stepscope.progress._tqdm import iteration
from stepscope.progress._tqdm.fields import NO_NOTES, amend
from stepscope.progress._tqdm.lines import Lines
from stepscope.progress._tqdm.locks import ThreadLock
from stepscope.progress._tqdm.pace import Pace
from stepscope.progress._tqdm.postfix import Postfix

with warnings.catch_warnings():
    warnings.simplefilter("ignore", std.TqdmWarning)  # In a notebook that has no ipywidgets.
    from tqdm import auto

T = TypeVar("T")
_Auto: Any = auto.tqdm
_Std: Any = std.tqdm
_IS_WIDGET = _Auto.display is not _Std.display


class tqdm(InPlace, _Auto, Generic[T]):  # type: ignore[misc]
    """A drop-in for `tqdm.auto.tqdm`, and a subclass of it.

    .. code-block:: python

        for batch in (progress := tqdm(loader, desc="train")):
            progress.set_postfix(loss=train_step(batch))

    Log lines pass above it, a file gets plain lines, and only rank 0 draws. It adds the time left
    for the whole run, and the share of time spent waiting for data.

    Args:
        iterable: What to loop over, with `for` or `async for`.
        args: tqdm's other arguments, in its order.
        mode: `"bar"` redraws in place, `"lines"` prints plain lines, and `"auto"` picks `"bar"`
            on a terminal or in a notebook.
        all_ranks: Draw on every rank, and not on rank 0 alone.
        kwargs: tqdm's other arguments, by name.
    """

    _lock = ThreadLock()
    _given_lock: ClassVar[Any] = None

    _pace: Pace | None = None  # None while tqdm sets up, and if the bar is made disabled.
    _lines: Lines | None = None  # None if the bar is redrawn in place.
    _postfix_values: Postfix | None = None
    _postfix_text: Any = None
    _reads_tensors = True  # Whether `postfix` and `str` do. It is changed only under the lock.
    _fetch: tuple[Callable[[], Any], bool] | None = None  # For `async for`.
    disable: Any
    n: Any
    miniters: Any
    start_t: float

    def __new__(cls, *_: Any, **__: Any) -> Self:
        # tqdm's would start a monitor thread, and make a multiprocessing lock.
        bar = object.__new__(cls)
        with LOCK:
            cls._instances.add(bar)
        return bar

    def __init__(
        self,
        iterable: Iterable[T] | AsyncIterable[T] | None = None,
        *args: Any,
        mode: Mode = "auto",
        all_ranks: bool = False,
        **kwargs: Any,
    ) -> None:
        _style.check_mode(mode)
        given = dict(zip(_style.TQDM_ARGUMENTS, args, strict=False)) | kwargs
        silent = _style.is_silent(all_ranks) or (given.get("file") is None and sys.stderr is None)
        if _IS_WIDGET and (silent or mode == "lines"):
            kwargs["display"] = False
        if mode == "bar" and "position" not in given and (rank := _style.sharing_rank(all_ranks)):
            kwargs["position"] = rank
        stand_in = None if iterable is None else iteration.Unstarted(iterable)
        super().__init__(stand_in, *args, **kwargs)
        self.iterable = iterable
        if self.disable:
            return

        self.fp: Any = Stream(self.fp._wrapped)
        if silent:  # It is not disabled, since a disabled tqdm stops counting.
            self._print_lines(None)
        elif mode == "lines" or not (_IS_WIDGET or _style.redraws(mode, all_ranks, self.fp)):
            self._print_lines(self.fp, _style.line_tag(all_ranks))
        elif not self.gui:
            fit_width, fit_height = (
                given.get(name) is None and f"TQDM_{name.upper()}" not in os.environ
                for name in ("ncols", "nrows")
            )
            self._take_line(self.fp, fit_width and not self.dynamic_ncols, fit_height)
        self._pace = pace = Pace(self)
        if self.delay <= 0 and (_IS_WIDGET or not self.gui):
            self._draw_first()
        if not silent:
            _ticker.add(pace)
        if iterable is None and self.total != 0:  # A total of 0 is how a line of text is made.
            pace.enter()

    def __iter__(self) -> Iterator[T]:
        # The iterable is taken now, since tqdm's `__reversed__` swaps it for this call alone.
        return iteration.iterate(self, self._pace, self.iterable)

    async def __anext__(self) -> T:
        if self._fetch is None:
            self._fetch = iteration.start(self.iterable)
        (fetch, awaits), pace = self._fetch, self._pace
        try:
            if pace is None or pace.too_fast:
                item: T = await fetch() if awaits else fetch()
            else:
                asked = time.perf_counter()
                item = await fetch() if awaits else fetch()
                pace.loop.waited += time.perf_counter() - asked
            self.update()
        except BaseException as error:
            self.close()
            if isinstance(error, StopIteration):
                raise StopAsyncIteration from None
            raise
        return item

    def __enter__(self) -> Self:
        return self

    def __str__(self) -> str:
        if self._reads_tensors:
            self._read_on_request()
        return str(super().__str__())

    @property
    def postfix(self) -> Any:
        """The text after the bar. To ask for it reads the tensors that are in it."""
        if self._reads_tensors:
            self._read_on_request()
        return self._postfix_text

    @postfix.setter
    def postfix(self, postfix: Any) -> None:
        self._postfix_text, self._postfix_values = postfix, None

    def set_postfix(
        self, ordered_dict: Mapping[str, Any] | None = None, refresh: bool = True, **kwargs: Any
    ) -> None:
        """As in tqdm, but a tensor is shown as its value, and read at most once a frame.

        So pass `loss`, and not `loss.item()`.
        """
        given = {} if ordered_dict is None else dict(ordered_dict)
        for name in sorted(kwargs):
            given[name] = kwargs[name]
        values, before = self._postfix_values or Postfix(), self._postfix_text
        values.replace(given)
        self._format_postfix(values)
        unchanged = values.has_tensors and self._postfix_text == before
        if refresh and (not unchanged or self._reading_is_due()):
            self.refresh()

    @property
    def format_dict(self) -> dict[str, Any]:
        """tqdm's fields, with `run_remaining` and `data_wait`. This reads no tensor."""
        fields: dict[str, Any] = self._without_reading(lambda: super(tqdm, self).format_dict)
        if "prefix" in fields:  # A bar that was made disabled has few fields.
            amend(fields, NO_NOTES if self._pace is None else self._pace.notes(), _IS_WIDGET)
        return fields

    def refresh(self, nolock: bool = False, lock_args: tuple[Any, ...] | None = None) -> Any:
        """Redraw the bar now. Plain lines keep their own pace."""
        pace = self._pace
        if self.disable or pace is None:
            return None
        if nolock:  # As after another's message, on any thread. That must not end a delay.
            if self._drawn or self._time() >= self.start_t + self.delay:
                self._without_reading(self.display)
            return True
        pace.seen_at = now = time.perf_counter()
        if not pace.iterating:  # A `for` loop knows better when its steps end.
            pace.sample(now)
        if self._postfix_values is not None and self._reading_is_due():
            self._read_postfix()
        lock = self._given_lock or LOCK
        if lock.acquire(*lock_args or ()) is False:
            return False
        try:
            self._without_reading(self.display)
        finally:
            lock.release()
        return True

    def display(self, msg: str | None = None, pos: int | None = None, **options: Any) -> Any:
        """Show `msg`, or else the bar. Off a terminal, that is done only if a line is due."""
        if self._lines is not None:
            if self._lines.is_due():
                self._lines(str(self) if msg is None else msg)
                self._lines.shown = self.n, self.desc, self._postfix_text
        elif self._pace is not None:
            return super().display(msg, pos, **options)
        return True

    def moveto(self, n: int) -> None:
        if self._lines is None:
            super().moveto(n)

    def reset(self, total: float | None = None) -> None:
        """Count from 0 again, and with a new total if one is given."""
        if self._pace is not None and not self.disable:
            self._pace.leave()
            self.n = 0
            self._pace.restart()
        super().reset(total=total)

    def unpause(self) -> None:
        """Leave out the time since the last frame."""
        super().unpause()
        if self._pace is not None:
            self._pace.loop.restart(time.perf_counter())

    def close(self) -> None:
        """Draw the last frame, or without `leave` remove the bar."""
        pace, lines = self._pace, self._lines
        try:
            if pace is not None and not self.disable:
                pace.fix_notes()
                if not _ticker.is_ticker() and (lines is None or lines.stream is not None):
                    self._read_postfix()
                self._postfix_values = None
                if lines is not None:
                    self._print_last_line(lines)
                super().close()
        finally:
            self.disable = True
            with LOCK:
                self._instances.discard(self)
            if pace is not None:
                _ticker.remove(pace)
                pace.leave()

    @classmethod
    def get_lock(cls) -> Any:
        """The lock that was set, or else tqdm's own, which forked processes share."""
        return cls._given_lock or _Std.get_lock()

    @classmethod
    def set_lock(cls, lock: Any) -> None:
        """Hold `lock` while refreshing and writing. Bars in several processes do not need one."""
        cls._given_lock = None if isinstance(lock, ThreadLock) else lock

    @classmethod
    @contextlib.contextmanager
    def external_write_mode(cls, file: Any = None, nolock: bool = False) -> Iterator[None]:
        """Take the bars off the screen while the block writes to `file` or standard output."""
        lock = LOCK if nolock or cls._given_lock is None else cls._given_lock
        with lock, writing_to(Stream(sys.stdout if file is None else file)):
            yield

    def _draw_first(self) -> None:
        del self.start_t  # As in tqdm, no time has passed in the first frame.
        try:
            if self._lines is not None and self.bar_format:
                self._without_reading(self.__str__)  # A wrong format fails now, and not in 30 s.
            self.refresh(lock_args=self.lock_args)
        except BaseException:
            self.disable = True
            raise
        finally:
            self.start_t = self.last_print_t = self._time()

    def _print_lines(self, stream: Stream | None, tag: str = "") -> None:
        """From now on print plain lines there, or with no stream nothing."""
        self._line = None
        self.sp = self._lines = Lines(stream, tag, self.mininterval, self.delay)

    def _print_last_line(self, lines: Lines) -> None:
        wanted = (self._stays() or lines.has_printed) and self._time() >= self.start_t + self.delay
        if wanted and lines.shown != (self.n, self.desc, self._postfix_text):
            self._ema_dt = lambda: None  # The last frame has the mean rate.
            lines.make_due()
            self.display()
        self.sp = None  # tqdm's `close` then writes nothing.

    def _ticker_may_draw(self, iterating: bool) -> bool:
        if type(self).display is not tqdm.display:
            return False  # It may belong to the user's thread, as a GUI's does.
        if self._lines is not None:
            return True
        if _IS_WIDGET:
            return iterating  # Any other may be left from a cell that failed.
        return not self._cleared and not _ticker.is_prompting()

    def _without_reading(self, action: Callable[[], Any]) -> Any:
        with LOCK:
            outer, self._reads_tensors = self._reads_tensors, False
            try:
                return action()
            finally:
                self._reads_tensors = outer

    def _reading_is_due(self) -> bool:
        pace, values = self._pace, self._postfix_values
        if pace is None or values is None or not values.unread:
            return False
        if self._lines is not None:
            return self._lines.is_due()
        return bool(time.perf_counter() >= pace.read_at + self.mininterval)

    def _read_on_request(self) -> None:
        values = self._postfix_values
        if values is not None and values.has_tensors:
            self._read_postfix()

    def _read_postfix(self) -> None:
        pace, values = self._pace, self._postfix_values
        if values is not None and values.unread:
            values.read("" if pace is None else pace.category)
            if values.has_tensors:
                self._format_postfix(values)
            if pace is not None:
                pace.read_at = time.perf_counter()

    def _format_postfix(self, values: Postfix) -> None:
        super().set_postfix(values.values(), refresh=False)
        self._postfix_values = values


def trange(*args: int, **kwargs: Any) -> tqdm[int]:
    """Short for `tqdm(range(*args), **kwargs)`."""
    return tqdm(range(*args), **kwargs)
