"""A progress bar for Lightning, with the time left for the whole run."""

import importlib
import importlib.util
import math
import sys
from typing import Any

from stepscope.progress._style import Mode
from stepscope.progress._training import Training

__all__ = ["ProgressBar"]


def _base() -> Any:
    """Lightning has two names, and a Trainer takes only callbacks of the same name as its own."""
    names = ("lightning.pytorch", "pytorch_lightning")
    used = [name for name in names if name in sys.modules]
    used = used or [name for name in names if importlib.util.find_spec(name.split(".")[0])][:1]
    if not used:
        raise ModuleNotFoundError(
            "stepscope.progress.lightning needs Lightning: pip install lightning", name="lightning"
        )
    bases = (importlib.import_module(f"{name}.callbacks").ProgressBar for name in used)
    return type("ProgressBar", tuple(bases), {})


_Base: Any = _base()


def _sum(batches: Any) -> float:
    total: float = sum(batches) if isinstance(batches, list) else batches
    return total


def _batches_left(trainer: Any, done: int) -> float | None:
    """How many more batches `max_steps` allows. It counts optimizer steps."""
    if trainer.max_steps < 0:
        return None
    steps, length = trainer.max_steps - trainer.global_step, trainer.num_training_batches
    if not trainer.lightning_module.automatic_optimization:
        batches = trainer.current_epoch * length + done
        known = 0 < batches < math.inf and trainer.global_step
        return round(steps * batches / trainer.global_step) if known else None
    group = trainer.accumulate_grad_batches
    if length == math.inf:
        return int(steps * group)
    epochs, rest = divmod(steps + done // group, math.ceil(length / group))
    return int(epochs * length + rest * group - done)


class ProgressBar(_Base):  # type: ignore[misc]
    """A callback that takes the place of Lightning's own progress bar.

    .. code-block:: python

        trainer = Trainer(callbacks=[ProgressBar()])

    Args:
        leave: Whether each epoch's bar stays on the screen. The last one always does.
        mode: `"bar"` redraws in place, `"lines"` prints plain lines, and `"auto"` picks `"bar"`
            on a terminal or in a notebook.
        tqdm_kwargs: Any other argument of tqdm but `desc`, `total` and `initial`.
    """

    def __init__(self, leave: bool = False, *, mode: Mode = "auto", **tqdm_kwargs: Any) -> None:
        super().__init__()
        self._training = Training(leave, mode, tqdm_kwargs)
        self._enabled = True
        self._next: tuple[int, int] | None = None  # The epoch and batch that the bar expects.

    @property
    def is_enabled(self) -> bool:
        return self._enabled

    def disable(self) -> None:
        self._enabled = False
        self._training.stop()

    def enable(self) -> None:
        self._enabled = True

    def print(
        self, *args: Any, sep: str = " ", end: str = "\n", file: Any = None, **_: Any
    ) -> None:
        self._training.style.write(sep.join(map(str, args)), end, file)

    def on_train_epoch_start(self, trainer: Any, *_: Any) -> None:
        self._begin_epoch(trainer, 0)

    def on_train_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int
    ) -> None:
        # A run that resumes in mid-epoch has no `on_train_epoch_start`.
        if self._training.steps is None or self._next != (trainer.current_epoch, batch_idx):
            self._begin_epoch(trainer, batch_idx)

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._next = trainer.current_epoch, batch_idx + 1
        self._show_metrics(trainer, pl_module)
        self._training.count_step()

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._show_metrics(trainer, pl_module)

    def on_validation_start(self, trainer: Any, *_: Any) -> None:
        if trainer.sanity_checking:
            self._evaluate(trainer, self.sanity_check_description, trainer.num_sanity_val_batches)
        else:
            self._evaluate(trainer, self.validation_description, trainer.num_val_batches)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        self._training.end_evaluation()
        self._show_metrics(trainer, pl_module)

    def on_test_start(self, trainer: Any, *_: Any) -> None:
        self._evaluate(trainer, self.test_description, trainer.num_test_batches)

    def on_predict_start(self, trainer: Any, *_: Any) -> None:
        self._evaluate(trainer, self.predict_description, trainer.num_predict_batches)

    def _count_evaluation(self, *_: Any, **__: Any) -> None:
        self._training.count_evaluation()

    def _stop(self, *_: Any, **__: Any) -> None:
        self._training.stop()

    on_validation_batch_end = on_test_batch_end = on_predict_batch_end = _count_evaluation
    on_train_end = on_test_end = on_predict_end = on_exception = teardown = _stop

    def _begin_epoch(self, trainer: Any, done: int) -> None:
        if not self._enabled:
            return
        self._next = trainer.current_epoch, done
        limits = (getattr(callback, "time_remaining", None) for callback in trainer.callbacks)
        self._training.seconds_left = next(filter(None, limits), None)  # `max_time` adds a Timer.
        epochs = trainer.max_epochs if (trainer.max_epochs or 0) > 0 else None
        length, left = trainer.num_training_batches, _batches_left(trainer, done)
        self._training.begin_epoch(trainer.current_epoch, done, length, epochs, left, first=0)

    def _evaluate(self, trainer: Any, desc: str, batches: Any) -> None:
        if self._enabled:
            self._training.begin_evaluation(desc, _sum(batches), leave=trainer.state.fn != "fit")

    def _show_metrics(self, trainer: Any, pl_module: Any) -> None:
        # This can start a collective, so it is called just where Lightning's own bar calls it.
        if self._training.steps is not None:
            self._training.show(self.get_metrics(trainer, pl_module))
