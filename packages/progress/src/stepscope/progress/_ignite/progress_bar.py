"""`ProgressBar`: a drop-in for `ignite.handlers.ProgressBar`."""

import functools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from stepscope.progress._frame import IGNITE_FORMAT
from stepscope.progress._style import Mode, Style
from stepscope.progress._tqdm.drop_in import tqdm

if TYPE_CHECKING:
    from ignite.engine import Engine

    from stepscope.progress._ignite.attachment import Attachment


class Handle:
    """What `ProgressBar.attach` returns; only it makes one. Leaving a `with` block removes it."""

    def __init__(self, _attachment: "Attachment", /) -> None:
        self._attachment = _attachment

    def remove(self) -> None:
        """Close the bar, and take its handlers off the engine. A second call does nothing."""
        self._attachment.remove()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


class ProgressBar:
    """A progress bar for ignite engines, with the arguments and the look of ignite's own.

    .. code-block:: python

        ProgressBar(persist=True).attach(trainer, ["loss"])

    Args:
        persist: Whether each bar's last frame stays on the screen.
        bar_format: A format of tqdm's, or None for tqdm's default.
        mode: `"bar"` redraws in place, `"lines"` prints plain lines, and `"auto"` picks `"bar"`
            on a terminal or in a notebook.
        all_ranks: Draw on every rank, and not on rank 0 alone.
        tqdm_kwargs: Any other argument of tqdm. `desc` replaces the word `Epoch`.

    As in ignite, `persist`, `bar_format`, `tqdm_kwargs` and `pbar_cls` are attributes too. A change
    to one applies from the next bar that opens.
    """

    def __init__(
        self,
        persist: bool = False,
        bar_format: str | None = IGNITE_FORMAT,
        *,
        mode: Mode = "auto",
        all_ranks: bool = False,
        **tqdm_kwargs: Any,
    ) -> None:
        self.persist, self.bar_format, self.tqdm_kwargs = persist, bar_format, tqdm_kwargs
        self.pbar_cls: type = tqdm
        self._mode, self._all_ranks = mode, all_ranks
        self._attachments: weakref.WeakSet[Attachment] = weakref.WeakSet()
        self._style()  # This refuses wrong arguments.

    @property
    def pbar(self) -> Any:
        """The bar that is open, as a tqdm, or else None. Of several, it is the latest."""
        opened = [each for each in self._attachments if each.opened_at is not None]
        return max(opened, key=lambda each: each.opened_at or 0).open_bar() if opened else None

    def attach(
        self,
        engine: "Engine",
        metric_names: str | list[str] | None = None,
        output_transform: Callable[[Any], Any] | None = None,
        event_name: Any = None,
        closing_event_name: Any = None,
        state_attributes: list[str] | None = None,
    ) -> Handle:
        """Show this engine's progress. Each call makes a bar with a count of its own.

        Args:
            engine: The engine to follow.
            metric_names: Names in `engine.state.metrics`, or `"all"`.
            output_transform: Makes a value, or a dict of them, from `engine.state.output`. It is
                called only when a frame is drawn.
            event_name: The event that advances the bar, by default `ITERATION_COMPLETED`. It may
                be filtered, or a custom event.
            closing_event_name: The event that closes it, by default `EPOCH_COMPLETED`.
            state_attributes: Names of attributes of `engine.state` to show.

        Returns:
            A handle, whose `remove()` detaches the bar.
        """
        values = metric_names, output_transform, state_attributes
        return self._attach(engine, self._style, values, event_name, closing_event_name)

    def attach_output_handler(
        self,
        engine: "Engine",
        event_name: Any,
        description: str = "",
        metric_names: str | list[str] | None = None,
        output_transform: Callable[[Any], Any] | None = None,
        closing_event_name: Any = None,
        state_attributes: list[str] | None = None,
        *,
        tag: str = "",
    ) -> Handle:
        """`attach`, spelt as for ignite's other loggers.

        `description`, or `tag` as those call it, is the text before this engine's bar.
        """
        values = metric_names, output_transform, state_attributes
        style = functools.partial(self._style, description or tag)
        return self._attach(engine, style, values, event_name, closing_event_name)

    def attach_opt_params_handler(
        self, engine: "Engine", event_name: Any, *args: Any, **kwargs: Any
    ) -> None:
        """Do nothing, as ignite's bar does. It lets a bar stand in a list of loggers."""

    def log_message(self, message: str) -> None:
        """Print a line above the bars: to `file` if one was given, else to standard output."""
        self._style().write(message)

    def close(self) -> None:
        """Close any bar that is open, as leaving a `with` block does. It stays attached."""
        for attachment in list(self._attachments):
            attachment.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _style(self, desc: str = "") -> Style:
        options = {"leave": self.persist, "bar_format": self.bar_format, **self.tqdm_kwargs}
        custom = None if self.pbar_cls is tqdm else self.pbar_cls
        return Style(
            self._mode, self._all_ranks, options | ({"desc": desc} if desc else {}), custom
        )

    def _attach(
        self, engine: "Engine", style: Callable[[], Style], values: Any, event: Any, closing: Any
    ) -> Handle:
        from stepscope.progress._ignite.attachment import Attachment
        from stepscope.progress._ignite.metrics import Metrics

        attachment = Attachment(engine, style, Metrics(*values), event, closing)
        self._attachments.add(attachment)
        return Handle(attachment)
