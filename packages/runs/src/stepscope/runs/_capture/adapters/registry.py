"""Every hook. Those for one module are installed in this order."""

from stepscope.runs._capture.adapters import python, safetensors, transformers
from stepscope.runs._capture.adapters.torch import (
    autograd,
    checkpoints,
    collectives,
    compiler,
    data,
    groups,
    modes,
    optim,
)

HOOKS = [
    *python.HOOKS,
    *compiler.HOOKS,
    *data.HOOKS,
    *autograd.HOOKS,
    *optim.HOOKS,
    *modes.HOOKS,
    *checkpoints.HOOKS,
    *groups.HOOKS,
    *collectives.HOOKS,
    *transformers.HOOKS,
    *safetensors.HOOKS,
]
