"""Running a token-wise block a few tokens at a time."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn

from stepscope.options.nn._checkpoint import checkpoint
from stepscope.options.nn._plan import split_evenly, token_chunks
from stepscope.options.nn._request import read_request

# torch's private names for all that makes up a module's `state_dict`.
_SHARED = (
    "_parameters",
    "_buffers",
    "_non_persistent_buffers_set",
    "_modules",
    "_version",
    "_state_dict_pre_hooks",
    "_state_dict_hooks",
    "_load_state_dict_pre_hooks",
    "_load_state_dict_post_hooks",
)


def _split(argument: object, leading: torch.Size, count: int) -> list[object]:
    """`argument` for each chunk. A tensor's chunks keep its number of dimensions."""
    if not isinstance(argument, Tensor):
        return [argument] * count
    if argument.shape[: len(leading)] != leading:
        raise ValueError(
            f"A chunked block cuts its positional tensors into the same tokens, {tuple(leading)}, "
            f"but one has shape {tuple(argument.shape)}. Pass it by keyword to keep it whole."
        )
    tokens = argument.flatten(0, len(leading) - 1)
    ones = (1,) * (len(leading) - 1)
    return [part.view(ones + part.shape) for part in split_evenly(tokens, count)]


def _bytes_per_token(block: nn.Module, input: Tensor) -> int:
    """An estimate: what goes into and out of each weight matrix, and a gradient for it."""
    widths = sum(sum(weight.shape) for weight in block.parameters() if weight.dim() == 2)
    return 2 * max(widths, 2 * input.shape[-1]) * input.element_size()


def run_in_chunks(
    block: nn.Module,
    forward: Callable[..., Any],
    input: Tensor,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """Call `forward`, which runs `block`, on each chunk of tokens in a checkpoint."""
    request = read_request(input.device)
    leading = input.shape[:-1]
    tokens = leading.numel()
    per_token = 0 if request.budget is None else _bytes_per_token(block, input)
    count = token_chunks(tokens, per_token, request, usual_size=max(tokens // 16, 256))
    if count == 1:
        return forward(input, *args, **kwargs)

    def run(*chunk: Any) -> Tensor:
        output = forward(*chunk, **kwargs)
        expected = chunk[0].shape[:-1]
        if not isinstance(output, Tensor) or output.shape[: len(leading)] != expected:
            got = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
            raise ValueError(
                f"A chunked block must return one tensor with a row for each token. For tokens "
                f"{tuple(expected)}, {type(block).__name__} returned {got}."
            )
        return output.flatten(0, len(leading) - 1)

    chunks = zip(*[_split(each, leading, count) for each in (input, *args)], strict=True)
    output = torch.cat([checkpoint(run, *chunk) for chunk in chunks])
    return output.view(leading + output.shape[1:])


class Chunked(nn.Module):
    """Shares the block's own tables of parameters and children, so that no name changes."""

    _whole: nn.Module

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        vars(self).update({name: getattr(block, name) for name in _SHARED}, _whole=block)
        self.training = block.training

    def train(self, mode: bool = True) -> Self:
        self._whole.train(mode)
        self.training = mode
        return self

    def __getattr__(self, name: str) -> Any:
        if name == "_whole" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._whole, name)

    def _save_to_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._whole._save_to_state_dict(*args, **kwargs)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._whole._load_from_state_dict(*args, **kwargs)

    def forward(self, input: Tensor, *args: Any, **kwargs: Any) -> Any:
        return run_in_chunks(self._whole, self._whole, input, args, kwargs)


def chunked(module: nn.Module) -> nn.Module:
    """A module that runs `module` on chunks of tokens, and recomputes each during backward::

        layer.mlp = chunked(layer.mlp)

    Every dimension of the input but the last counts as tokens. Further positional tensors are cut
    with it, and keyword arguments are passed whole. `module` must treat each token alone:
    attention, or batch norm in training, would give wrong results.

    The result has `module`'s parameters and `state_dict`, under the same names. Its other
    attributes can be read through the result, but must be set on `module` itself.
    """
    if not isinstance(module, nn.Module):
        raise TypeError(f"chunked takes a torch.nn.Module, not {module!r}")
    return module if isinstance(module, Chunked) else Chunked(module)
