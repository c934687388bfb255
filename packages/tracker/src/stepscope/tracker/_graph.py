"""`track`, and the graph that it records."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stepscope.core import StepscopeError
from stepscope.tracker._drawing.nan_path_picture import nan_path_picture
from stepscope.tracker._drawing.overview_picture import overview_picture
from stepscope.tracker._drawing.picture import Picture
from stepscope.tracker._drawing.render import TIMEOUT, Inline, PathLike, format_of, save
from stepscope.tracker._origin import Operation, Origin, operation
from stepscope.tracker._search.blame import Tracer

if TYPE_CHECKING:
    from torch import Tensor, nn

    from stepscope.tracker._torch.capture import Capture


class Graph:
    """What `track` recorded; only `track` makes one. It holds no tensors.

    Iterating gives each `Operation` in order, and `len` counts them. If recording failed part of
    the way, every question raises `StepscopeError`.
    """

    def __init__(self, _capture: "Capture", /) -> None:
        self._capture = _capture

    def __len__(self) -> int:
        with self._capture.reading() as recorder:
            return len(recorder.ops)

    def __iter__(self) -> Iterator[Operation]:
        with self._capture.reading() as recorder:
            results = {value.op: value for value in reversed(recorder.outputs)}
            return (operation(op, results.get(op)) for op in list(recorder.ops))

    def __repr__(self) -> str:
        if self._capture.failure is not None:
            return "<Graph whose tracking stopped early>"
        return f"<Graph of {len(self):,} operations>"

    def find_nan(self, *tensors: "Tensor | None") -> Origin | None:
        """The origin of the NaN or Inf in the first of `tensors` to hold one; None if none does.

        None, as the `grad` of an unused parameter is, is passed over.
        """
        if not tensors:
            raise TypeError("find_nan needs the tensors to check, such as find_nan(loss, *grads)")
        if any(isinstance(each, list | tuple | Iterator) for each in tensors):
            raise TypeError("find_nan takes tensors, not a list: unpack them, as find_nan(*grads)")
        if not self._capture.recorder.check_nan:
            raise StepscopeError("This graph has no ranges to search: track with check_nan=True.")
        with self._capture.reading() as recorder:
            bad = recorder.bad_values([tensor for tensor in tensors if tensor is not None])
        return Origin(Tracer().trace(bad[0][1])) if bad else None

    def draw(
        self,
        path: PathLike,
        of: "Tensor | None" = None,
        *,
        depth: int | None = None,
        expand: Iterable[str] = (),
        timeout: float = TIMEOUT,
    ) -> Path:
        """Draw the forward pass, or what `of` derives from, in the format that `path` ends in.

        Modules are open down to `depth`, or else as far as fits. `expand` opens those with these
        paths, patterns or class names to the last operation. With neither, and a NaN or Inf in
        `of`, the picture is of that value's path.

        Returns `path`. If Graphviz is missing, fails or takes more than `timeout` seconds, this
        saves the DOT source beside `path`, and raises `StepscopeError`.
        """
        format_of(path)
        return save(self._picture(of, depth, expand), path, timeout)

    def _repr_svg_(self) -> str:
        return Inline(self._picture(None, None, ()))._repr_svg_()

    def _picture(self, of: Any, depth: int | None, expand: Iterable[str]) -> Picture:
        with self._capture.reading() as recorder:
            bad = recorder.bad_values([] if of is None else [of])
            results = [] if of is None else recorder.values_in(of)
        if bad and recorder.check_nan and depth is None and not expand:
            return nan_path_picture(Tracer().trace(bad[0][1]), None)
        if results and all(value.op is None for value in results):
            raise ValueError(
                "of= is a tensor that no tracked operation made or changed: compute it inside the "
                "track() block, or leave of= out to draw the whole forward pass"
            )
        named = [("result", value) for value in results[:1]]
        return overview_picture(recorder.outputs, named, depth, expand, bookkeeping=bool(named))


@contextlib.contextmanager
def track(model: "nn.Module | None" = None, *, check_nan: bool = True) -> Iterator[Graph]:
    """Record every PyTorch operation that this thread runs in the block, backward included.

    >>> with track(model) as graph:
    ...     loss = model(x).sum()
    ...     loss.backward()
    >>> print(graph.find_nan(loss))

    Module paths start at `model`, or else at the outermost module called. `check_nan=False` saves
    the cost of measuring each result. Compiled code runs eagerly in the block.
    """
    from stepscope.tracker._torch.capture import Capture

    capture = Capture(model, check_nan)
    capture.start()
    try:
        yield Graph(capture)
    finally:
        capture.stop()
