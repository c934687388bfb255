"""The search behind ``stepscope run --find-nan``, for packages that hook into a training loop."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from stepscope.tracker._origin import Origin
from stepscope.tracker._search.blame import Tracer

if TYPE_CHECKING:
    from torch import Tensor
    from torch.optim import Optimizer

__all__ = ["NanSearch"]


class NanSearch:
    """Tracks a training loop one step at a time. Making one imports torch.

    Call every method on the training thread. The checks answer None while the search is not
    started, and never raise: should tracking fail, it logs a warning and finds nothing more.
    """

    def __init__(self) -> None:
        from stepscope.tracker._torch.capture import Capture

        self._capture = Capture(None, check_nan=True, keep_all=False)

    def start(self) -> None:
        """Begin tracking this thread, unless that is under way. Do not call it inside backward."""
        if self._capture.thread is None:
            self._capture.start()

    def stop(self) -> None:
        """End tracking, if it is under way, and leave torch as it was."""
        self._capture.stop()
        self._capture.attempt(self._capture.recorder.forget)

    def before_backward(
        self, tensors: "Tensor | Iterable[object]", *, scaled: bool = False
    ) -> Origin | None:
        """The origin of a bad loss, given the first argument of `torch.autograd.backward`.

        `scaled` says that a GradScaler is in use, so that an overflow in scaling is no failure.
        """
        return self._check(self._check_loss, tensors, scaled)

    def before_update(self, optimizer: "Optimizer") -> Origin | None:
        """The origin of a bad gradient. Leave this out for an update that a GradScaler skips."""
        return self._check(self._check_gradients, optimizer)

    def next_step(self) -> None:
        """Forget the finished step, but for the origin of each bad value that outlives it."""
        self._capture.attempt(self._capture.recorder.forget)

    def _check(self, check: Callable[..., Origin | None], *arguments: object) -> Origin | None:
        if not self._capture.on_this_thread():
            return None
        origin: Origin | None = self._capture.attempt(check, *arguments)
        return origin

    def _check_loss(self, tensors: object, scaled: bool) -> Origin | None:
        from stepscope.tracker._torch import containers, internals

        # Reentrant checkpointing calls backward from inside backward, and not on a loss.
        if internals.running_autograd_node() is not None:
            return None
        losses = [tensor for _, tensor in containers.tensors_in(tensors)]
        for _, value in self._capture.recorder.bad_values(losses):
            nan_path = Tracer().trace(value)
            maker = nan_path.values[0].op
            if not (scaled and maker is not None and maker.site.scaling):
                return Origin(nan_path, "the loss")
        return None

    def _check_gradients(self, optimizer: "Optimizer") -> Origin | None:
        recorder = self._capture.recorder
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        owners = {weight.grad: weight for weight in weights if weight.grad is not None}
        if not (bad := recorder.bad_values(list(owners))):
            return None
        gradient, value = bad[0]
        name = recorder.modules.name_of(owners[gradient])
        target = f"the gradient of {name.path}" if name and name.path else "a gradient"
        return Origin(Tracer().trace(value), target)
