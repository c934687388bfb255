"""Turning a picture into a file. Graphviz runs here, in a subprocess, and nowhere else."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from stepscope.core import StepscopeError
from stepscope.tracker._drawing.dot import to_dot
from stepscope.tracker._drawing.picture import Picture

TIMEOUT = 60.0
# Layout time grows faster than the square of the size: past these, it takes minutes.
_MOST_NODES, _MOST_EDGES = 3000, 6000
_BITMAPS = frozenset({"bmp", "gif", "jpe", "jpeg", "jpg", "png", "tif", "tiff", "webp"})
_WINDOWS = frozenset({"gtk", "x11", "xlib"})
_BUNDLED = """
import sys, pygraphviz
graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog="dot", args=" ".join(sys.argv[2:])))
"""

PathLike = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Inline:
    """A picture that a notebook shows in place. Users get one, so its field is private."""

    _picture: Picture

    def _repr_svg_(self) -> str:
        _check_size(self._picture)
        return _lay_out(to_dot(self._picture), "svg", TIMEOUT, self._picture.narrow).decode()

    def __repr__(self) -> str:
        return f"<picture of {len(self._picture.nodes)} nodes: pass path= to save it>"


def check_format(format: str) -> str:
    """`format` in lower case. Whether the installed Graphviz has it shows when that runs."""
    format = format.lower()
    if not re.fullmatch(r"[a-z][\w.:-]*", format):
        raise ValueError(f"{format!r} is not the name of a format, such as svg, png, pdf or dot")
    if format.partition(":")[0] in _WINDOWS:
        raise ValueError(f"the format {format!r} opens a window and writes no file: use svg or png")
    return format


def format_of(path: PathLike) -> str:
    """The format that the suffix of `path` asks for."""
    if not (suffix := Path(path).suffix):
        raise ValueError(f"{os.fspath(path)!r} needs a suffix, such as .svg, .png, .pdf or .dot")
    return check_format(suffix[1:])


def save(picture: Picture, path: PathLike, timeout: float, format: str | None = None) -> Path:
    """Write `picture` to `path`. If layout fails, the DOT source is left beside it instead."""
    path, format = Path(path), format or format_of(path)
    if format != "dot":
        _check_size(picture)
    source = to_dot(picture)
    path.parent.mkdir(parents=True, exist_ok=True)
    if format == "dot":
        path.write_text(source, encoding="utf-8")
        return path
    try:
        image = _lay_out(source, format, timeout, picture.narrow)
    except StepscopeError as error:
        kept = path.with_suffix(".dot")
        kept.write_text(source, encoding="utf-8")
        raise StepscopeError(f"{error} The graph is saved as DOT in {kept}.") from None
    path.write_bytes(image)
    return path


def _check_size(picture: Picture) -> None:
    nodes, edges = len(picture.nodes), len(picture.edges)
    if nodes > _MOST_NODES or edges > _MOST_EDGES:
        raise StepscopeError(
            f"A graph of {nodes:,} nodes and {edges:,} edges is too large to lay out (the limits "
            f"are {_MOST_NODES:,} and {_MOST_EDGES:,}). {picture.narrow}, or use the format dot, "
            "which has no limit."
        )


def _lay_out(source: str, format: str, timeout: float, narrow: str) -> bytes:
    options = ["-Gdpi=144"] if format.partition(":")[0] in _BITMAPS else []
    if dot := shutil.which("dot"):
        command = [dot, f"-T{format}", *options]
    elif importlib.util.find_spec("pygraphviz"):
        command = [sys.executable, "-P", "-c", _BUNDLED, format, *options]
    else:
        raise StepscopeError(
            "Drawing needs Graphviz. Install the program dot (apt install graphviz, or brew "
            "install graphviz), or the extra 'bundled' (pip install 'pygraphviz>=2.0.4')."
        )
    try:
        done = subprocess.run(
            command, input=source.encode(), capture_output=True, timeout=timeout, check=False
        )
    except subprocess.TimeoutExpired:
        raise StepscopeError(
            f"Layout took more than {timeout:g} s. {narrow}, or raise timeout=."
        ) from None
    except OSError as error:
        raise StepscopeError(f"Graphviz did not start: {error}. Install it again.") from None
    if done.returncode:
        complaint = done.stderr.decode(errors="replace").strip()
        if known := re.search(r"not recognized\. Use one of: (.*)", complaint):
            raise ValueError(f"Graphviz has no format {format!r}: use one of {known[1].strip()}")
        raise StepscopeError(f"Graphviz failed with status {done.returncode}: {complaint[-500:]}.")
    return done.stdout
