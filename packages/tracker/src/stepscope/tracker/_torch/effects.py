"""What an operator reads and writes, worked out once from its schema."""

import re
from dataclasses import dataclass
from typing import Any

import torch

from stepscope.tracker._torch import internals

# Corrections to what the schemas say.
_UNDECLARED_VIEWS = {"_unsafe_view", "unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk"}
_UNDECLARED_WRITES = {"running_mean", "running_var"}
# These use no more of their first argument than its shape, dtype and device.
_IGNORE_FIRST = {"copy_", "fill_", "zero_", "normal_", "uniform_", "bernoulli_", "random_", "set_"}
_IGNORE_FIRST |= {"_foreach_copy_", "_foreach_zero_", "exponential_"}
_NAMES = {"lift_fresh": "tensor", "_to_copy": "to", "_local_scalar_dense": "item"}


@dataclass(frozen=True, slots=True)
class Effects:
    """`parameters` are the names of the positional arguments."""

    name: str
    parameters: tuple[str, ...] = ()
    written: frozenset[str] = frozenset()
    unread: frozenset[str] = frozenset()
    written_in_training: frozenset[str] = frozenset()
    view: bool = False
    # The lists are so many separate operations, as in `_foreach_add_`.
    zipped: bool = False
    # What it returns is not ready to read: `empty`, or a collective still under way.
    unready: bool = False


# By id, since an operator's hash is a Python call. The entry holds the operator, to keep its id.
_known: dict[int, tuple[Effects, object]] = {}


def effects_of(op: Any) -> Effects:
    known = _known.get(id(op))
    if known is None:
        known = _known[id(op)] = _read_schema(op), op
    return known[0]


def _read_schema(op: Any) -> Effects:
    schema = internals.schema(op)
    if schema is None:
        return Effects(op.name())
    namespace, _, name = schema.name.partition("::")
    parameters = tuple(argument.name for argument in schema.arguments)
    view = name in _UNDECLARED_VIEWS or op.is_view or torch.Tag.inplace_view in op.tags
    written = {a.name for a in schema.arguments if a.alias_info and a.alias_info.is_write}
    unread = {argument.name for argument in schema.arguments if argument.is_out}
    if name in _IGNORE_FIRST | {"lift_fresh"} or name.endswith("_like") or name.startswith("new_"):
        unread.add(parameters[0])
    if namespace == "c10d" and name.endswith("_"):
        written.add(parameters[0])
        if "output" in parameters[0] or name == "recv_":
            unread.add(parameters[0])
    normalises = "batch_norm" in name and "backward" not in name
    return Effects(
        name=_familiar(name) if namespace == "aten" else schema.name,
        parameters=parameters,
        written=frozenset(() if view else written),
        unread=frozenset(unread),
        written_in_training=frozenset(_UNDECLARED_WRITES - written if normalises else ()),
        view=view and name != "lift_fresh",
        zipped=name.startswith(("_foreach_", "_amp_foreach_", "_fused_ada", "_fused_sgd")),
        unready="c10d" in namespace or "empty" in name.split("_"),
    )


def _familiar(name: str) -> str:
    """The name that users call an operator by, with no word of which kernel serves it."""
    name = re.sub(r"scaled_dot_product_\w+_attention", "scaled_dot_product_attention", name)
    return _NAMES.get(name) or re.sub(r"^_*(native_|cudnn_)?|_(forward|for_cpu)", "", name)
