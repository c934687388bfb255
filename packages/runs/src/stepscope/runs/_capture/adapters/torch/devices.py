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


class CudaClock:
    """The `DeviceClock` of one CUDA device. Nothing here waits for the device."""

    def __init__(self, device: str) -> None:
        import torch

        self._torch: Any = torch
        self._device = torch.device(device)
        self._pinned: Any = None
        self._spare: list[Any] = []

    def is_capturing(self) -> bool:
        return bool(self._torch.cuda.is_current_stream_capturing())

    def stamp(self) -> Any:
        cuda = self._torch.cuda
        event = self._spare.pop() if self._spare else _never_freed(cuda.Event(enable_timing=True))
        event.record(cuda.current_stream(self._device))
        return event

    def recycle(self, event: Any) -> None:
        self._spare.append(event)

    def copy_later(self, scalar: Any) -> Any:
        if self._pinned is None:
            pinned = self._torch.empty((), dtype=self._torch.float32, device="cpu", pin_memory=True)
            self._pinned = _never_freed(pinned)
        return self._pinned.copy_(scalar.reshape(()).float(), non_blocking=True)

    def allocated_bytes(self) -> int:
        return int(self._torch.cuda.memory_allocated(self._device))


@functools.cache
def clock_of(device: str) -> CudaClock | None:
    """The process's one clock for `device`, or None where the host's clock has to do."""
    return CudaClock(device) if device.startswith("cuda") else None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=clock_of.cache_clear)
