"""Seeing every collective, from a kernel in torch's dispatcher.

DDP's reducer, FSDP and compiled graphs call the backend from C++, where a wrapper around
`torch.distributed` would miss them. torch's flight recorder sees them, but only some backends have
one, and an abort or a kill loses it.
"""

from typing import Any

from stepscope.runs._capture import compilers
from stepscope.runs._capture.guard import Guard
from stepscope.runs._capture.patching import Hook, Installer
from stepscope.runs._capture.session import SESSIONS

# Sends and receives are left out, since they involve only two ranks of a group.
_OPERATIONS = {
    "allreduce_": "all_reduce",
    "allreduce_coalesced_": "all_reduce",
    "broadcast_": "broadcast",
    "reduce_": "reduce",
    "allgather_": "all_gather",
    "_allgather_base_": "all_gather",
    "allgather_coalesced_": "all_gather",
    "allgather_into_tensor_coalesced_": "all_gather",
    "reduce_scatter_": "reduce_scatter",
    "_reduce_scatter_base_": "reduce_scatter",
    "reduce_scatter_tensor_coalesced_": "reduce_scatter",
    "gather_": "gather",
    "scatter_": "scatter",
    "alltoall_": "all_to_all",
    "alltoall_base_": "all_to_all",
    "barrier": "barrier",
    "monitored_barrier_": "barrier",
}
_OF_EQUAL_SIZE = ("all_reduce", "broadcast", "reduce")  # The others' tensors may differ by rank.


def _entered(distributed: Any, operation: str, tensors: Any, boxed_group: Any) -> None:
    while isinstance(tensors, list) and tensors and isinstance(tensors[0], list):
        tensors = tensors[0]
    tensors = tensors if isinstance(tensors, list) else [tensors]
    if not SESSIONS or not SESSIONS[-1].is_awake or (tensors and tensors[0].is_meta):
        return  # A compiler tries operations out on meta tensors.
    group = distributed.ProcessGroup.unbox(boxed_group)
    must_agree = tensors and operation in _OF_EQUAL_SIZE
    dtype = str(tensors[0].dtype).removeprefix("torch.") if must_agree else ""
    elements = sum([each.numel() for each in tensors]) if must_agree else 0

    def members() -> list[int]:
        try:
            return list(distributed.get_process_group_ranks(group))
        except KeyError:  # It was made without `new_group`.
            return []

    log, thread = SESSIONS[-1].training.collectives, SESSIONS[-1].training.buffer.followed
    log.entered(operation, group.group_name, members, dtype, elements, thread)


class _Kernel:
    """Notes one operator's call, and passes it on to the backend."""

    def __init__(self, torch: Any, name: str, guard: Guard) -> None:
        overload = getattr(torch.ops.c10d, name).default
        self._distributed, self._operation, self._guard = (
            torch.distributed,
            _OPERATIONS[name],
            guard,
        )
        self._position = [each.name for each in overload._schema.arguments].index("process_group")
        self._below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
        self._redispatch = overload._handle.redispatch_boxed

    @compilers.entry_point
    def call(self, keys: Any, *args: Any, **kwargs: Any) -> Any:
        self._guard.run(_entered, self._distributed, self._operation, args[0], args[self._position])
        return self._redispatch(keys & self._below, *args, **kwargs)


def _hook_collectives(torch: Any, installer: Installer) -> None:
    if torch.distributed.is_available():
        library = torch.library.Library("c10d", "IMPL")
        installer.on_undo(library._destroy)
        for name in _OPERATIONS:
            kernel = _Kernel(torch, name, installer.guard).call
            library.impl(name, kernel, "BackendSelect", with_keyset=True)


HOOKS = [Hook("torch", "collectives", "collectives", _hook_collectives)]
