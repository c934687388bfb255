"""`bar`: a progress bar for any loop."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Generic, Self, TypeVar

from stepscope.progress._forecast import outlook
from stepscope.progress._latest import Latest
from stepscope.progress._meter import Meter
from stepscope.progress._style import Mode, Style, check_count, known_total

T = TypeVar("T")


class bar(Generic[T]):
    """Show the progress of a loop over `iterable`, or of calls to `update`.

    .. code-block:: python

        for epoch in bar(range(10), desc="epochs"):
            for batch in (b := bar(loader, desc="train", leave=False)):
                b.set(loss=train_step(batch))

    A bar within another also shows the time left for the whole run.

    Args:
        iterable: What to loop over. The bar opens with the loop, and closes with it.
        desc: The text before the bar.
        total: The number of steps, if `iterable` has no length.
        leave: Whether the last frame stays on the screen.
        mode: `"bar"` redraws in place, `"lines"` prints plain lines, and `"auto"` picks `"bar"`
            on a terminal or in a notebook.
        all_ranks: Draw on every rank, and not on rank 0 alone.
        tqdm_kwargs: Any other argument of tqdm.
    """

    _meter: Meter | None = None

    def __init__(
        self,
        iterable: Iterable[T] | None = None,
        desc: str | None = None,
        total: float | None = None,
        leave: bool | None = True,
        *,
        mode: Mode = "auto",
        all_ranks: bool = False,
        **tqdm_kwargs: Any,
    ) -> None:
        self._style = Style(mode, all_ranks, {"desc": desc, "leave": leave, **tqdm_kwargs})
        self._iterable = iterable
        self._desc = str(desc or "")
        self._total = _length(iterable) if total is None else known_total(total)
        self._initial = self._n = tqdm_kwargs.get("initial") or 0
        self._latest = Latest()
        self._unread: dict[str, object] | None = self._latest.unread  # None while nothing draws.
        self._closed = False
        if isinstance(postfix := tqdm_kwargs.get("postfix"), Mapping):
            self._style.options["postfix"] = None
            self.set_postfix(postfix)
        if iterable is None:
            self._open()

    @property
    def n(self) -> float:
        """The steps completed. It is the same on ranks that draw nothing."""
        return self._n if self._meter is None else self._meter.loop.n

    @property
    def total(self) -> float | None:
        """The steps expected, if known. It may be assigned."""
        return self._total

    @total.setter
    def total(self, total: float | None) -> None:
        self._total = known_total(total)
        if self._meter is not None:
            self._meter.loop.total = self._total

    def set(self, /, **values: object) -> None:
        """Show these numbers, strings or tensors, beside those set under other names.

        Nothing is read until a frame is drawn, so pass `loss`, and not `loss.item()`.
        """
        unread = self._unread
        if unread is not None:
            unread |= values

    def set_postfix(
        self,
        ordered_dict: Mapping[str, object] | None = None,
        refresh: bool = True,
        **values: object,
    ) -> None:
        """tqdm's spelling of `set`. As there, it replaces all earlier values.

        With `refresh`, numbers and text are shown at once. Tensors wait for the next frame.
        """
        values = {**(ordered_dict or {}), **values}
        self._latest.keep_only(values)
        self.set(**values)
        if refresh and self._meter is not None:
            self._meter.refresh()

    def set_description(self, desc: str | None = None, refresh: bool = True) -> None:
        """Change the text before the bar: at once, or without `refresh` from the next frame on."""
        self._desc = str(desc or "")
        if self._meter is not None:
            self._meter.desc = self._desc
            if refresh:
                self._meter.refresh()

    def update(self, n: float = 1) -> None:
        """Count `n` more steps. A tensor is refused, since to read it would wait for its device."""
        if type(n) is not int:
            check_count("n", n)
        meter = self._meter
        if meter is None:
            if self._closed:
                return
            meter = self._open()
        meter.loop.n += n
        now = time.perf_counter()
        if now >= meter.due_at:
            meter.check(now)

    def write(self, message: str) -> None:
        """Print a line above the bars: to `file` if one was given, else to standard output."""
        self._style.write(message)

    def close(self) -> None:
        """Draw the last frame. A loop does this itself, however it ends."""
        meter, self._meter = self._meter, None
        self._closed, self._unread = True, None
        if meter is None:
            self._latest.release()
            return
        self._n = meter.loop.n
        meter.end()

    def __iter__(self) -> Iterator[T]:
        if self._iterable is None:
            raise TypeError("this bar has no iterable: give it one, or count with update()")
        meter = self._meter or self._open()
        loop, clock, timed = meter.loop, time.perf_counter, meter.visible
        try:
            asked = clock()
            # The hot path: see tools/benchmarks/bench_progress.py before adding to it.
            for item in self._iterable:
                if timed:
                    loop.waited += clock() - asked
                    yield item
                    loop.n += 1
                    asked = clock()
                    if asked < meter.due_at:
                        continue
                else:
                    yield item
                    loop.n = n = loop.n + 1
                    if n < meter.due_n:
                        continue
                timed = _check(meter, clock())
                asked = clock()
        finally:
            if self._meter is meter:
                self.close()

    def __len__(self) -> int:
        length = _length(self._iterable)
        if length is None and self._total is None:
            raise TypeError("this bar has no length: its iterable has none, and total is not set")
        return int(self._total or 0) if length is None else length

    def __bool__(self) -> bool:
        return self._total != 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        if self._meter is not None:
            self.close()

    def _open(self) -> Meter:
        meter = Meter(self._style, self._latest, outlook, self._desc, self._initial, self._total)
        self._meter, self._closed = meter, False
        self._unread = self._latest.unread if meter.visible else None
        if meter.visible:
            meter.loop.enter()
            meter.start()
        else:
            self._latest.release()
        return meter


def _check(meter: Meter, now: float) -> bool:
    """Attend to the meter, and say whether the next items are to be timed."""
    meter.check(now)
    if not meter.visible:
        return False
    steps = meter.loop.untimed_steps(now) if meter.due_at > now else 0
    if steps:
        meter.due_n = meter.loop.n + steps
    return not steps


def _length(iterable: Any) -> int | None:
    try:
        return len(iterable)
    except (TypeError, AttributeError, NotImplementedError, OverflowError):
        return None
