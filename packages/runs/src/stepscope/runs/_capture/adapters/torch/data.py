"""Hooks on DataLoader."""

from typing import Any

from stepscope.runs._capture.patching import Hook, Installer
from stepscope.runs._capture.session import SESSIONS
from stepscope.runs._capture.wrappers import Call
from stepscope.runs._schema import boundaries as kinds


def _hook_fetches(torch: Any, installer: Installer) -> None:
    loaders = torch.utils.data.dataloader
    installer.span(
        loaders._BaseDataLoaderIter,
        "__next__",
        kinds.BEGIN_FETCH,
        kinds.END_FETCH,
        in_every_step=True,
    )
    installer.span(loaders.DataLoader, "__iter__", kinds.BEGIN_NEW_ITERATOR, kinds.END_NEW_ITERATOR)


def _name_worker() -> None:
    import torch

    info = torch.utils.data.get_worker_info()
    SESSIONS[-1].training.journal.note("process", worker=True, worker_id=info and int(info.id))


def _worker_started(call: Call) -> None:
    for session in SESSIONS[-1:]:
        session.become_worker(_name_worker)


def _hook_workers(torch: Any, installer: Installer) -> None:
    # It is a worker's first act. Our handlers for fatal signals come after torch's, and call those.
    handling = torch.utils.data._utils.signal_handling
    installer.observe(handling, "_set_worker_signal_handlers", after=_worker_started)


HOOKS = [
    Hook("torch", "fetches", "the waits for a DataLoader", _hook_fetches),
    Hook("torch", "workers", "the stacks of DataLoader workers", _hook_workers),
]
