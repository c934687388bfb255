"""Finding the tensors in whatever a model takes or returns."""

import types
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

_DEEPEST = 8
# These may refer to tensors, but not as parts of a value.
_CLOSED = (str, bytes, int, float, type, types.ModuleType, types.FunctionType, torch.nn.Module)

Named = tuple[str, torch.Tensor]


def tensors_in(value: object) -> list[Named]:
    """The tensors in nested collections and objects, each with its dotted path.

    A cache, such as transformers' of keys and values, is left out: it holds two for each layer.
    """
    return list(_walk(value, (), {}))


def _walk(value: Any, keys: tuple[object, ...], seen: dict[int, object]) -> Iterator[Named]:
    if isinstance(value, torch.Tensor):
        yield ".".join(map(str, keys)), value
        return
    closed = isinstance(value, _CLOSED) or type(value).__name__.endswith("Cache")
    if closed or id(value) in seen or len(keys) >= _DEEPEST:
        return
    seen[id(value)] = value  # Held, so that its id is not reused.
    for members in _groups_of_members(value):
        found = [named for key, member in members for named in _walk(member, (*keys, key), seen)]
        if found:
            yield from found
            return


def _groups_of_members(value: Any) -> list[Iterable[tuple[object, object]]]:
    """The first group that holds a tensor is used, so private attributes are a last resort."""
    if isinstance(value, Mapping):
        return [value.items()]
    if isinstance(value, tuple | list | deque):
        # A named tuple has `_fields`, and the result of an operator such as `topk` has not.
        names = getattr(value, "_fields", None) or getattr(value, "__match_args__", None)
        return [zip(names, value, strict=False) if names else enumerate(value)]
    attributes = dict(getattr(value, "__dict__", {}))
    for kind in type(value).__mro__:
        for name, slot in vars(kind).items() if "__slots__" in vars(kind) else ():
            if isinstance(slot, types.MemberDescriptorType):
                attributes[name] = getattr(value, name, None)
    public = [(name, member) for name, member in attributes.items() if name[:1] != "_"]
    return [public, attributes.items()]
