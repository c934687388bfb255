"""Looking at the argument of a backward pass."""

from typing import Any


def first_of(roots: object) -> object:
    return roots[0] if isinstance(roots, list | tuple) and roots else roots


def device_of(tensor: object) -> str:
    return str(getattr(tensor, "device", "cpu"))


def plain_scalar(value: object) -> Any:
    """`value` without its graph, if it is an ordinary tensor of one real number, and else None."""
    import torch

    if type(value) is torch.Tensor and value.numel() == 1 and value.is_floating_point():
        return value.detach()
    return None
