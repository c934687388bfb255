"""The built-in options, read once for an operation and put in terms of its tensors."""

import operator
from typing import NamedTuple

import psutil
import torch

from stepscope.options._registry import REGISTRY

_HOST_MEMORY: int = psutil.virtual_memory().total


def _total_memory(device: torch.device) -> int:
    # Never free memory, which would differ between a forward pass and its recomputation.
    if device.type in ("cpu", "meta", "mps"):
        return _HOST_MEMORY
    return int(getattr(torch, device.type).get_device_properties(device).total_memory)


class Request(NamedTuple):
    """What the options ask of one operation. `budget` is in bytes, and takes `amp` in."""

    partialtype: str | None
    factor: int | None
    mode: str | None
    budget: int | None

    def is_empty(self) -> bool:
        return (
            self.partialtype is None
            and self.factor is None
            and self.mode is None
            and self.budget is None
        )


def read_request(device: torch.device) -> Request:
    get = REGISTRY.get
    budget, amp = get("memory_budget"), get("amp")
    if amp is not None:
        # `index` pins a symbolic number, so that torch.compile can count chunks with it.
        share = operator.index(int(amp * _total_memory(device)))
        budget = share if budget is None else min(budget, share)
    return Request(get("partialtype"), get("serial_factor"), get("serial_mode"), budget)
