"""Hooks on torch.distributed's process groups."""

from typing import Any

from stepscope.runs._capture.patching import Hook, Installer
from stepscope.runs._capture.session import SESSIONS, Session
from stepscope.runs._capture.wrappers import Call
from stepscope.runs._schema.notes import JoinedGroup


def _note_group(session: Session) -> None:
    import torch.distributed as distributed

    if distributed.is_initialized() and not session.training.is_worker:
        session.wake()
        training, place = session.training, (distributed.get_rank(), distributed.get_world_size())
        training.journal.note("process", rank=place[0], world_size=place[1], worker=False)
        training.note(JoinedGroup())
        training.is_distributed = True


def _joined_group(call: Call) -> None:
    for session in SESSIONS[-1:]:
        _note_group(session)


def _hook_groups(torch: Any, installer: Installer) -> None:
    if torch.distributed.is_available():
        installer.observe(torch.distributed, "init_process_group", after=_joined_group)
        installer.when_awake(_note_group)


HOOKS = [Hook("torch", "groups", "the process group", _hook_groups)]
