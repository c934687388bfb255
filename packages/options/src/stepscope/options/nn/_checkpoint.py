"""Activation checkpointing that remembers the options of the forward pass."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
import torch.utils.checkpoint

from stepscope.options._bind import bind

R = TypeVar("R")


def checkpoint(
    function: Callable[..., R], /, *args: Any, use_reentrant: bool = False, **kwargs: Any
) -> R:
    """`torch.utils.checkpoint.checkpoint`, recomputing under the options in force now.

    It is non-reentrant by default. torch's own checkpoint remembers options too, but only through
    private names of torch, which this does not need.
    """
    if not torch.compiler.is_dynamo_compiling():
        function = bind(function)
    run = torch.utils.checkpoint.checkpoint
    return cast(R, run(function, *args, use_reentrant=use_reentrant, **kwargs))
