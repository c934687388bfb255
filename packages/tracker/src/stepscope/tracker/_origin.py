"""The public answers: an operation, and the origin of a NaN."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from stepscope.tracker._drawing.nan_path_picture import nan_path_picture
from stepscope.tracker._drawing.render import TIMEOUT, Inline, PathLike, save
from stepscope.tracker._model.history import Op, Value
from stepscope.tracker._search.explanation import explain
from stepscope.tracker._search.nan_path import (
    NanPath,
    arrival,
    first_operation,
    maker,
    spoiled_state,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Operation:
    """One recorded operation, from iterating over a `Graph` or from `Origin.chain`.

    In backward, `module`, `location` and `options` are those of the forward operation.

    Attributes:
        op: The operator's name, such as ``"addmm"``.
        module: The module's path: ``""`` for the model itself, and None outside any module.
        location: ``path:line``, in the user's own code if any of it was running.
        phase: ``"forward"``, ``"backward"`` or ``"optimizer"``.
        options: The option overrides that were in force.
        shape: The shape of its first result, or None if it gave no tensor.
        dtype: That result's dtype, such as ``"float32"``, or None.
        device: That result's device, such as ``"cpu"``, or None.
    """

    op: str
    module: str | None
    location: str
    phase: str
    options: Mapping[str, object]
    shape: tuple[int, ...] | None
    dtype: str | None
    device: str | None


def operation(op: Op, result: Value | None) -> Operation:
    site, spec = op.site, result and result.spec
    return Operation(
        op=op.name,
        module=op.call.path if op.call else None,
        location=site.location,
        phase=site.phase,
        options=dict(site.options),
        shape=spec.shape if spec else None,
        dtype=spec.dtype if spec else None,
        device=spec.device if spec else None,
    )


class Origin:
    """Where a NaN or Inf was made. `str` explains it. Only a search makes one.

    Attributes:
        op: The operation's name; in backward, that of the forward operation. For a value that
            was bad when it came in, ``"input"``, ``"weight"``, ``"buffer"`` or ``"changed"``, and
            the rest then describes its first use.
        module: The module's path: ``""`` for the model itself, and None outside any module.
        location: ``path:line``, or None if no tracked operation made or used the value.
        phase: ``"forward"``, ``"backward"`` or ``"optimizer"``.
        options: The option overrides that were in force.
        chain: The operations that carried it, from the origin to the tensor asked about.
    """

    def __init__(self, _nan_path: NanPath, _target: str | None = None, /) -> None:
        self._nan_path = nan_path = _nan_path
        self._target = _target
        blamed, first = maker(nan_path), first_operation(nan_path)
        self.op: str = (
            (blamed.site.gradient_of or blamed.name) if blamed else arrival(nan_path).role
        )
        self.module: str | None = first.call.path if first and first.call else None
        self.location: str | None = first.site.location if first else None
        self.phase: str = first.site.phase if first else "forward"
        self.options: Mapping[str, object] = dict(first.site.options) if first else {}
        self.chain = tuple(operation(value.op, value) for value in nan_path.values if value.op)
        state = spoiled_state(nan_path)
        if state and state.path and (self.op == state.role or self.phase == "optimizer"):
            self.module = state.path.rpartition(".")[0]
        # Written now, while the source lines are those that ran.
        self._explanation = explain(nan_path, _target)

    def draw(self, path: PathLike, *, timeout: float = TIMEOUT) -> Path:
        """Draw the path that the value took, to a file as `Graph.draw` does, and return `path`."""
        return save(nan_path_picture(self._nan_path, self._target), path, timeout)

    def __str__(self) -> str:
        return self._explanation

    __repr__ = __str__

    def _repr_svg_(self) -> str:
        return Inline(nan_path_picture(self._nan_path, self._target))._repr_svg_()
