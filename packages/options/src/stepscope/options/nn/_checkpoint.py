"""Activation checkpointing that remembers the options of the forward pass."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
import torch.utils.checkpoint

from stepscope.options._bind import bind
from stepscope.options.nn._replay import forward_options

R = TypeVar("R")


def checkpoint(
    function: Callable[..., R], /, *args: Any, use_reentrant: bool = False, **kwargs: Any
) -> R:
    """`torch.utils.checkpoint.checkpoint`, recomputing under the options in force now.

    Use it when `function` reads options itself. Under torch's own checkpoint such a read gets
    whatever is in force during backward, and the gradients can be wrong in silence.
    """
    if not torch.compiler.is_dynamo_compiling():
        with forward_options():
            function = bind(function)
    run = torch.utils.checkpoint.checkpoint
    return cast(R, run(function, *args, use_reentrant=use_reentrant, **kwargs))
