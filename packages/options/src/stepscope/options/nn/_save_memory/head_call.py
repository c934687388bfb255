"""One call of a model's head that has not been computed yet, and the steps that followed it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from stepscope.core import StepscopeError
from stepscope.options.nn._precision import is_autocasting

HOW_TO_READ = (
    "Read them straight after the forward pass (logits.detach() is enough), or call the model "
    "without labels."
)


class Step(NamedTuple):
    """The call of a tensor's method on the result of the step numbered `parent`."""

    parent: int
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def run(self, tensor: Tensor) -> Tensor:
        result: Tensor = getattr(tensor, self.method)(*self.args, **self.kwargs)
        return result


def _layout(head: nn.Module) -> list[object]:
    """What changes when the weights are converted, sharded or offloaded."""
    return [(weight.dtype, weight.shape, weight.device) for weight in head.parameters()]


class HeadCall:
    """Can compute the head's output, which is number 0, and the result of each later step."""

    def __init__(
        self, head: nn.Module, forward: Callable[[Tensor], Tensor], hidden: Tensor, is_linear: bool
    ) -> None:
        self.head, self.forward, self.is_linear = head, forward, is_linear
        self.hidden = hidden.clone()  # The caller may change its own in place.
        self.steps: list[Step] = []
        self.values: dict[int, Tensor] = {}
        self.gradient_hooks: list[tuple[int, Any]] = []  # For values that are yet to be computed.
        self.has_loss = False
        self.grad_enabled = torch.is_grad_enabled()
        self._steps_in_forward: int | None = None
        self._weights, self._layout = list(head.parameters()), _layout(head)
        self._compiled = torch.compiler.is_compiling()
        self.autocast = is_autocasting(hidden.device)
        self._autocast_dtype = torch.get_autocast_dtype(hidden.device.type)
        sample = self._sample()
        self.sample = sample.detach()
        self.requires_grad = sample.requires_grad or self.hidden.requires_grad

    def _sample(self) -> Tensor:
        """The head's output for one fixed token. It gives the type, and shows a change of head.

        Version counters would miss updates through `.data`, and a switch of adapter.
        """
        hidden = self.hidden
        token = torch.arange(hidden.shape[-1], device=hidden.device).cos().to(hidden.dtype)
        return self.forward(token.view((1,) * (hidden.dim() - 1) + (-1,)))

    @property
    def in_forward(self) -> bool:
        return self._steps_in_forward is None

    def end_forward(self) -> None:
        self._steps_in_forward = len(self.steps)

    def add(self, step: Step) -> int:
        self.steps.append(step)
        return len(self.steps)

    def check_weights_are_here(self) -> None:
        weights = zip(self.head.parameters(), self._weights, strict=False)
        if _layout(self.head) != self._layout or any(now is not then for now, then in weights):
            raise StepscopeError(
                "save_memory needs the weights of the model's head after its call, but they have "
                "been replaced, moved or sharded since. Do not shard or offload the head on its "
                f"own. If it is the logits that you need: {HOW_TO_READ}"
            )

    def _check_head_is_unchanged(self) -> None:
        # Compiled code sums in another order.
        error = max(2 * torch.finfo(self.sample.dtype).eps, 4e-6) if self._compiled else 0.0
        atol = error * self.sample.nan_to_num(0, 0, 0).abs().max().item()
        if not torch.allclose(self._sample(), self.sample, rtol=0, atol=atol, equal_nan=True):
            raise StepscopeError(
                "save_memory computes logits only when they are read, and the model's head no "
                "longer gives those of the forward pass: its weights or adapters have changed, as "
                f"in optimizer.step(), or it has dropout. {HOW_TO_READ}"
            )

    def _compute(self, number: int, known: dict[int, Tensor]) -> Tensor:
        if number in known:
            return known[number]
        if number > 0:
            step = self.steps[number - 1]
            return step.run(self._compute(step.parent, known))
        self.check_weights_are_here()
        if not (self.in_forward or torch.compiler.is_compiling()):
            self._check_head_is_unchanged()
        return self.forward(self.hidden)

    def _compute_with_its_relatives(self, number: int) -> None:
        # The reader may change the result in place. So compute now, in order, all that could be in
        # use: the forward pass's steps while it runs, and in any case those that came after it.
        first = 0 if self._steps_in_forward is None else self._steps_in_forward + 1
        if number < first:
            self.values[number] = self._compute(number, {})
        for each in range(first, len(self.steps) + 1):
            self.values[each] = self._compute(each, self.values)
        for each, hook in self.gradient_hooks:
            if each == number:
                self.values[each].register_hook(hook)  # type: ignore[no-untyped-call]

    def read(self, number: int) -> Tensor:
        """The result of a step in full, as the forward pass would have made it."""
        if number not in self.values:
            with (
                torch.inference_mode(False),
                torch.set_grad_enabled(self.grad_enabled),
                torch.autocast(self.hidden.device.type, self._autocast_dtype, self.autocast),
            ):
                self._compute_with_its_relatives(number)
        return self.values[number]
