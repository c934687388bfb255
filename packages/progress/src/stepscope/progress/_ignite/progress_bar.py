"""`ProgressBar`: a drop-in for `ignite.handlers.ProgressBar`."""

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from stepscope.progress._frame import IGNITE_FORMAT
from stepscope.progress._style import Mode, Style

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
        options = {"leave": persist, "bar_format": bar_format, **tqdm_kwargs}
        self._style = Style(mode, all_ranks, options)
        self._attachments: weakref.WeakSet[Attachment] = weakref.WeakSet()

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
        from stepscope.progress._ignite.attachment import Attachment
        from stepscope.progress._ignite.metrics import Metrics

        metrics = Metrics(metric_names, output_transform, state_attributes)
        attachment = Attachment(engine, self._style, metrics, event_name, closing_event_name)
        self._attachments.add(attachment)
        return Handle(attachment)

    def log_message(self, message: str) -> None:
        """Print a line above the bars: to `file` if one was given, else to standard output."""
        self._style.write(message)

    def close(self) -> None:
        """Close any bar that is open, as leaving a `with` block does. It stays attached."""
        for attachment in list(self._attachments):
            attachment.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
