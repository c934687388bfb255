"""Asking torch about itself, once the script has imported it.

With hooks.py, this is the only place that reaches into torch. Each private name here has a
test that fails if torch changes it.
"""

import sys
from collections.abc import Callable
from typing import Any


def _torch() -> Any:
    return sys.modules["torch"]


def is_ready() -> bool:
    return hasattr(_torch(), "autograd")


def graph_size() -> Callable[[], int]:
    """A function that counts the autograd nodes which the calling thread has made."""
    counter: Callable[[], int] = _torch().autograd._get_sequence_nr
    return counter


def plain_scalar(value: object) -> Any:
    """`value` without its graph, if it is an ordinary tensor of one real number, and else None."""
    loss: Any = value
    if type(loss) is _torch().Tensor and loss.numel() == 1 and loss.is_floating_point():
        return loss.detach()
    return None


def device_of(loss: object) -> str:
    return str(getattr(loss, "device", "cpu"))


def place_in_group() -> tuple[int, int] | None:
    distributed = _torch().distributed
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return None


def is_sharded() -> bool:
    """Whether FSDP or DeepSpeed may make ranks wait for each other in the forward pass."""
    return "deepspeed" in sys.modules or any(
        "FSDP" in type(each).__name__ or type(each).__name__ == "FullyShardedDataParallel"
        for each in _fsdp_states()
    )


def _fsdp_states() -> list[object]:
    registry = sys.modules.get("torch.distributed._composable_state")
    return list(getattr(registry, "_module_state_mapping", ()))


def describe_loader(iterator: object) -> dict[str, object]:
    workers = getattr(iterator, "_workers", ())
    return {
        "workers": [worker.pid for worker in workers],
        "persistent": getattr(iterator, "_persistent_workers", False),
    }


def worker_number() -> int | None:
    info = _torch().utils.data.get_worker_info()
    return None if info is None else int(info.id)


class CudaClock:
    """The `DeviceClock` of one CUDA device. Nothing here waits for the device."""

    def __init__(self, device: str) -> None:
        self._cuda, self._device = _torch().cuda, _torch().device(device)
        self._pinned: Any = None

    def is_capturing(self) -> bool:
        return bool(self._cuda.is_current_stream_capturing())

    def stamp(self, reuse: Any = None) -> Any:
        event = reuse or self._cuda.Event(enable_timing=True)
        event.record(self._cuda.current_stream(self._device))
        return event

    def copy_later(self, scalar: Any) -> Any:
        if self._pinned is None:
            self._pinned = _torch().empty((), dtype=_torch().float32, device="cpu", pin_memory=True)
        return self._pinned.copy_(scalar.reshape(()).float(), non_blocking=True)

    def allocated_bytes(self) -> int:
        return int(self._cuda.memory_allocated(self._device))


def device_clock(device: str) -> CudaClock | None:
    return CudaClock(device) if device.startswith("cuda") else None
