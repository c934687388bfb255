"""Hooks on autograd."""

from typing import Any

from stepscope.runs._capture.adapters.torch.torchscript import keep_scriptable
from stepscope.runs._capture.patching import Hook, Installer
from stepscope.runs._capture.session import Session
from stepscope.runs._schema.boundaries import BEGIN_BACKWARD, END_BACKWARD
from stepscope.runs._schema.notes import TorchImported


def _note_version(torch: Any, installer: Installer) -> None:
    def note(session: Session) -> None:
        session.training.uses_torch = True
        session.training.note(TorchImported(torch.__version__))

    installer.when_awake(note)


def _hook_backward(torch: Any, installer: Installer) -> None:
    installer.span(
        torch.autograd, "backward", BEGIN_BACKWARD, END_BACKWARD, "tensors", in_every_step=True
    )
    keep_scriptable(torch, torch.autograd.backward, installer)


def _count_graph(torch: Any, installer: Installer) -> None:
    counter = torch.autograd._get_sequence_nr  # Of the nodes that the calling thread has made.
    installer.when_awake(lambda session: session.count_graph_with(counter))


HOOKS = [
    Hook("torch", "version", "which torch is in use", _note_version),
    Hook("torch", "backward", "backward passes", _hook_backward),
    Hook("torch", "forward", "forward passes", _count_graph),
]
