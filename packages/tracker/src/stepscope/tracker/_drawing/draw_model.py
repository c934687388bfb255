"""`draw_model`: a picture of a model from one call of it."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, overload

from stepscope.tracker._drawing.overview_picture import overview_picture
from stepscope.tracker._drawing.render import TIMEOUT, Inline, PathLike, format_of, save


@overload
def draw_model(
    model: Callable[..., Any],
    /,
    *inputs: Any,
    path: PathLike,
    depth: int | None = None,
    expand: Iterable[str] = (),
    timeout: float = TIMEOUT,
    **keyword_inputs: Any,
) -> Path: ...
@overload
def draw_model(
    model: Callable[..., Any],
    /,
    *inputs: Any,
    path: PathLike | None = None,
    depth: int | None = None,
    expand: Iterable[str] = (),
    timeout: float = TIMEOUT,
    **keyword_inputs: Any,
) -> object: ...
def draw_model(
    model: Callable[..., Any],
    /,
    *inputs: Any,
    path: PathLike | None = None,
    depth: int | None = None,
    expand: Iterable[str] = (),
    timeout: float = TIMEOUT,
    **keyword_inputs: Any,
) -> object:
    """Call ``model(*inputs, **keyword_inputs)``, and draw what its results derive from.

    `model` is a module, or a function or method that calls modules. They run in eval mode with no
    gradients, so no weight or statistic changes. Returns `path`, or with none, a picture that a
    notebook shows. `depth`, `expand` and `timeout` are as in `Graph.draw`.
    """
    from stepscope.tracker._torch.trial import try_out

    if path is not None:
        format_of(path)
    picture = overview_picture(*try_out(model, inputs, keyword_inputs), depth, expand)
    return Inline(picture) if path is None else save(picture, path, timeout)
