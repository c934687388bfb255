"""Measuring tensors. One `aminmax` finds NaN and Inf, and gives the range for the explanation."""

from collections import defaultdict

import torch

from stepscope.tracker._model.history import Bound, Range
from stepscope.tracker._torch import internals

# Each waiting result holds a little device memory, so a long recording settles now and then.
_MOST_WAITING = 16384
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_REDUCIBLE = frozenset(
    {torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.bool}
    | {torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
)
_WIDENED = frozenset({torch.float8_e4m3fn, torch.float8_e5m2})
_SPARSE = frozenset(
    {torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc}
)


def is_synchronous(tensor: torch.Tensor) -> bool:
    """Whether `tensor` can be read with no wait for a device."""
    return tensor.is_cpu


class Gauge:
    """On an accelerator, a range reads as finite until `settle` fetches them all together."""

    def __init__(self) -> None:
        self._waiting: list[tuple[Range, torch.Tensor, torch.Tensor]] = []

    def measure(self, tensor: torch.Tensor) -> Range | None:
        """The range of `tensor`, or None if it has no numbers to read."""
        with internals.unobserved():
            numbers = _numbers(tensor)
            if numbers is None:
                return None
            low, high = numbers.aminmax()
            if is_synchronous(numbers):
                return Range(low.item(), high.item())
        if len(self._waiting) >= _MOST_WAITING:
            self.settle()
        self._waiting.append((span := Range(), low, high))
        return span

    def bound_product(
        self, product: torch.Tensor, left: torch.Tensor, right: torch.Tensor
    ) -> Bound | None:
        """Limits of a matrix product, if they are finite and its factors are far quicker to read.

        The gradient of a weight is such a product when the batch is small.
        """
        quicker = product.numel() > 4 * (left.numel() + right.numel())
        if not (quicker and product.is_floating_point() and is_synchronous(product)):
            return None
        limit = 2.0 * left.size(-1)  # Twice the number of terms, to allow for rounding.
        for span in self.measure(left), self.measure(right):
            if span is None or not span.finite:
                return None
            limit *= max(-span.low, span.high)
        return Bound(-limit, limit) if limit < torch.finfo(product.dtype).max else None

    def settle(self) -> None:
        """Wait for the devices, and fill in every range."""
        batches = defaultdict(list)
        for span, low, high in self._waiting:
            batches[low.device, low.dtype].append((span, low, high))
        self._waiting = []
        with internals.unobserved():
            for (device, _), batch in batches.items():
                torch.get_device_module(device).synchronize(device)  # Side streams too.
                ends = torch.stack([end for _, *pair in batch for end in pair]).view(-1, 2)
                for (span, _, _), pair in zip(batch, ends.tolist(), strict=True):
                    span.low, span.high = pair


def _numbers(tensor: torch.Tensor) -> torch.Tensor | None:
    """The elements of `tensor`, in a form that `aminmax` reads with no copy where there is one."""
    if (
        tensor.is_meta
        or tensor.is_nested
        or internals.is_all_zero(tensor)
        or not _holds_data(tensor)
    ):
        return None
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.layout is not torch.strided:
        tensor = internals.sparse_values(tensor) if tensor.layout in _SPARSE else tensor.to_dense()
    if tensor.dtype not in _REDUCIBLE:
        if tensor.is_complex():
            tensor = torch.view_as_real(tensor.conj() if tensor.is_conj() else tensor)
        elif tensor.dtype in _WIDENED:
            tensor = tensor.half()
        else:
            return None
    if not tensor.is_contiguous():
        axes = sorted(zip(tensor.stride(), tensor.shape, strict=True), reverse=True)
        sizes = [size if stride else min(size, 1) for stride, size in axes]
        tensor = tensor.as_strided(sizes, [stride for stride, _ in axes])
    return tensor if tensor.numel() else None


def _holds_data(tensor: torch.Tensor) -> bool:
    # FSDP frees a storage and keeps the tensor. To read that one would crash the process.
    if internals.has_storage(tensor) and not tensor.untyped_storage().nbytes():
        return False
    kind = type(tensor)
    return kind in _PLAIN or kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__
