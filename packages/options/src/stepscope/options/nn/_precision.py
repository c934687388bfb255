"""The types in which a product is multiplied, summed and returned."""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

_HALVES = (torch.float16, torch.bfloat16)


class Precision(NamedTuple):
    """Chunks are converted to `multiply`, their products added in `total`, and cast to `result`."""

    multiply: torch.dtype
    total: torch.dtype
    result: torch.dtype


def is_autocasting(device: torch.device) -> bool:
    return device.type != "meta" and torch.is_autocast_enabled(device.type)


def without_autocast(device: torch.device) -> AbstractContextManager[object]:
    return torch.autocast(device.type, enabled=False) if is_autocasting(device) else nullcontext()


def _is_quantised(dtype: torch.dtype) -> bool:
    return dtype.itemsize == 1  # torch promotes no float8 type, so these are set aside by hand.


def choose_precision(a: Tensor, b: Tensor, partialtype: str | None) -> Precision:
    if _is_quantised(a.dtype) != _is_quantised(b.dtype):
        result = b.dtype if _is_quantised(a.dtype) else a.dtype
    else:
        result = torch.promote_types(a.dtype, b.dtype)
    if result != torch.float32 and result not in _HALVES:
        return Precision(result, result, result)
    if is_autocasting(a.device):
        result = torch.get_autocast_dtype(a.device.type)
    if partialtype == "half":
        half = result if result in _HALVES else torch.float16
        return Precision(half, half, result)
    # torch's own half kernels sum in float32, so by default chunks are summed in it too.
    return Precision(torch.float32 if partialtype == "float" else result, torch.float32, result)
