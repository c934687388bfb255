"""A progress bar for Hugging Face's `Trainer`, with the time left for the whole run."""

import math
import sys
import threading
import weakref
from types import FrameType
from typing import Any

from transformers import trainer_callback
from transformers.trainer_utils import has_length

from stepscope.progress._caller import CallWatch
from stepscope.progress._style import Mode
from stepscope.progress._training import Training

__all__ = ["ProgressCallback"]

_SHOWN = ("loss", "eval_loss")
_LONGEST_TEXT = 100  # Of a logged value.

_training_now: "weakref.WeakSet[ProgressCallback]" = weakref.WeakSet()


def _dispatch_frame() -> FrameType | None:
    """The call of `CallbackHandler.call_event` that led here. No public name leads to a Trainer."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_name != "call_event":
        frame = frame.f_back
    return frame


def _replace_default_bar() -> None:
    frame = _dispatch_frame()
    handler = None if frame is None else frame.f_locals.get("self")
    if not isinstance(handler, trainer_callback.CallbackHandler):
        return
    notebook = sys.modules.get("transformers.utils.notebook")
    defaults = (
        trainer_callback.ProgressCallback,
        trainer_callback.PrinterCallback,
        getattr(notebook, "NotebookProgressCallback", None),
    )
    for callback in handler.callbacks:
        if type(callback) in defaults:  # It has had this event, if ours was added late.
            for name in ("training_bar", "prediction_bar"):
                if hasattr(bar := getattr(callback, name, None), "leave"):
                    bar.leave = False  # type: ignore[union-attr]
                    bar.close()  # type: ignore[union-attr]
    # A new list, since the handler is looping over the old one.
    handler.callbacks = [each for each in handler.callbacks if type(each) not in defaults]


def _as_logged(value: object) -> object:
    if isinstance(value, str) and len(value) > _LONGEST_TEXT:
        return f"{value[:_LONGEST_TEXT]}..."
    return f"{value:.4g}" if isinstance(value, float) else value


class ProgressCallback(trainer_callback.TrainerCallback):
    """A callback that takes the place of the Trainer's own progress bar, and prints its logs.

    .. code-block:: python

        trainer = Trainer(model, args, train_dataset=dataset, callbacks=[ProgressCallback()])

    Args:
        leave: Whether each epoch's bar stays on the screen. The last one always does.
        mode: `"bar"` redraws in place, `"lines"` prints plain lines, and `"auto"` picks `"bar"`
            on a terminal or in a notebook.
        tqdm_kwargs: Any other argument of tqdm but `desc`, `total` and `initial`.
    """

    def __init__(self, leave: bool = False, *, mode: Mode = "auto", **tqdm_kwargs: Any) -> None:
        self._training = Training(leave, mode, tqdm_kwargs)
        self._values: dict[str, object] = {}
        self._watch: CallWatch | None = None
        self._epoch = -1

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_watch": None}

    def on_init_end(self, *_: Any, **__: Any) -> None:
        _replace_default_bar()

    def on_train_begin(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        _replace_default_bar()
        for earlier in [self, *_training_now]:  # A search goes on after a trial that failed.
            if earlier._watch is not None and earlier._watch.thread == threading.get_ident():
                earlier._stop()
        self._values, self._epoch = {}, -1

    def on_epoch_begin(self, args: Any, state: Any, *_: Any, **given: Any) -> None:
        if not state.is_world_process_zero:
            return
        loader, length = given.get("train_dataloader"), None
        self._epoch, done = self._epoch + 1, 0
        self._stop_with_the_caller()
        if has_length(loader):
            length = max(math.ceil(len(loader or ()) / args.gradient_accumulation_steps), 1)
            if self._epoch == 0:  # The run may be a resumed one.
                self._epoch, done = divmod(state.global_step, length)
                done *= not args.ignore_data_skip
        left = state.max_steps - state.global_step
        self._training.begin_epoch(self._epoch, done, length, None, left, first=1)

    def on_step_end(self, args: Any, state: Any, *_: Any, **given: Any) -> None:
        if not state.is_world_process_zero:
            return
        self._training.end_evaluation()
        self._training.show({"step": state.global_step, **self._values})
        if self._training.steps is None:  # Another Trainer has run within this one's step.
            self._epoch = -1
            self.on_epoch_begin(args, state, **given)
        else:
            self._training.count_step()

    def on_log(self, args: Any, state: Any, *_: Any, logs: Any = None, **__: Any) -> None:
        if self._training.steps is not None and logs:
            self._values |= {name: logs[name] for name in _SHOWN if name in logs}
            self._training.show({"step": state.global_step, **self._values})
            shown = {name: _as_logged(logs[name]) for name in logs if name != "total_flos"}
            self._training.style.write(str(shown))

    def on_prediction_step(self, args: Any, state: Any, *_: Any, **given: Any) -> None:
        training = self._training
        if state.is_world_process_zero and training.evaluation is None:
            alone, loader = training.steps is None, given.get("eval_dataloader")
            if alone:
                _replace_default_bar()
                self._stop_with_the_caller()
            # The Trainer says nothing until the first batch is done.
            total = len(loader or ()) if has_length(loader) else None
            training.begin_evaluation("Evaluation", total, leave=alone, done=1)
        else:
            training.count_evaluation()

    def on_evaluate(self, *_: Any, **__: Any) -> None:
        if self._training.steps is None:
            self._stop()
        self._training.end_evaluation()

    on_predict = on_evaluate

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self._stop()

    def _stop_with_the_caller(self) -> None:
        """The Trainer has no hook for an exception, and a bar's clock would run on after one."""
        frame = _dispatch_frame()
        caller = frame and frame.f_back and frame.f_back.f_back
        if caller is not None and self._watch is None:
            self._watch = CallWatch(caller.f_code, self._stop)
            _training_now.add(self)

    def _stop(self) -> None:
        watch, self._watch = self._watch, None
        self._training.stop()
        if watch is not None:
            watch.cancel()
