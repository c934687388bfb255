"""The clocks of accelerators."""

import functools
import os
from typing import Any, TypeVar

T = TypeVar("T")


def _never_freed(value: T) -> T:
    """Freeing an event or pinned memory calls the driver. That aborts a forked child, and any
    process after a device-side assert. So these get a reference that nothing owns, which not even
    the collector or the interpreter's exit takes away, and they are reused instead.
    """
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


class AcceleratorClock:
    """The `DeviceClock` of one device, of any type that torch has. Nothing here waits for it."""

    def __init__(self, device: str) -> None:
        import torch

        self._torch: Any = torch
        self._device = torch.device(device)
        self._module: Any = torch.get_device_module(self._device)
        self._stream: Any = None
        self._pinned: Any = None
        self._spare: list[Any] = []

    def is_capturing(self) -> bool:
        ask = getattr(self._module, "is_current_stream_capturing", None)
        return bool(ask and ask())

    def follow_stream(self) -> None:
        self._stream = self._torch.accelerator.current_stream(self._device)

    def stamp(self) -> Any:
        if self._spare:
            event = self._spare.pop()
        else:
            event = _never_freed(self._torch.Event(self._device, enable_timing=True))
        event.record(self._stream)
        return event

    def recycle(self, event: Any) -> None:
        self._spare.append(event)

    def copy_later(self, scalar: Any) -> Any:
        if self._pinned is None:
            pinned = self._torch.empty((), dtype=self._torch.float32, device="cpu", pin_memory=True)
            self._pinned = _never_freed(pinned)
        return self._pinned.copy_(scalar.reshape(()).float(), non_blocking=True)

    def allocated_bytes(self) -> int:
        ask = getattr(self._module, "memory_allocated", None)
        return int(ask(self._device)) if ask else 0


@functools.cache
def clock_of(device: str) -> AcceleratorClock | None:
    """The process's one clock for `device`, or None if that is not torch's accelerator."""
    import torch

    kind = device.partition(":")[0]
    accelerator = None if kind in ("cpu", "meta") else torch.accelerator.current_accelerator()
    return AcceleratorClock(device) if accelerator and accelerator.type == kind else None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=clock_of.cache_clear)
