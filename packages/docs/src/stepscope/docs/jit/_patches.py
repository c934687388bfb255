"""Every patch of Sphinx, all with one purpose: where Sphinx fetches a member, it gets the stand-in.

`add_autodoc_attrgetter` is the public way to do that, but these places do not consult it.
"""

import importlib
import inspect
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import sphinx
from sphinx.application import Sphinx
from sphinx.util import logging

from stepscope.core.plugin import Patch

logger = logging.getLogger(__name__)

View = Callable[[Any, str, object], object]
"""Takes an owner, a member's name and its value, and gives what Sphinx should see."""


def viewing_getattr(view: View, original: Callable[..., object]) -> Callable[..., object]:
    """A `getattr` whose results pass through `view`."""
    return lambda owner, name, *default: view(owner, name, original(owner, name, *default))


def _viewing_import(view: View, original: Callable[..., Any]) -> Callable[..., Any]:
    def import_by_name(name: str, *args: object, **kwargs: object) -> Any:
        value, owner, module = original(name, *args, **kwargs)
        return view(owner, name.rpartition(".")[2], value), owner, module

    return import_by_name


def _viewing_inspect(view: View, original: Any) -> SimpleNamespace:
    def getmembers(owner: object) -> list[tuple[str, object]]:
        return [(name, view(owner, name, value)) for name, value in original.getmembers(owner)]

    return SimpleNamespace(**{**vars(original), "getmembers": getmembers})


@dataclass(frozen=True)
class Seam:
    """The global `name` of a module, through which its function `caller` fetches members."""

    module: str
    caller: str
    name: str
    wrap: Callable[[View, Any], object]


def _seams(app: Sphinx) -> list[Seam]:
    if sphinx.version_info < (9,):
        finder = "sphinx.ext.autodoc", "ModuleDocumenter.get_module_members"
    elif getattr(app.config, "autodoc_use_legacy_class_based", False):
        finder = (
            "sphinx.ext.autodoc._legacy_class_based._documenters",
            "ModuleDocumenter.get_module_members",
        )
    else:
        finder = "sphinx.ext.autodoc._dynamic._member_finder", "_get_members_to_document"
    seams = [Seam(*finder, "safe_getattr", viewing_getattr)]
    if (summary := "sphinx.ext.autosummary") in app.extensions:
        seams += [
            Seam(summary, "import_by_name", "_import_by_name", _viewing_import),
            Seam(f"{summary}.generate", "_get_module_members", "safe_getattr", viewing_getattr),
        ]
    if (coverage := "sphinx.ext.coverage") in app.extensions:
        seams += [
            Seam(coverage, "CoverageBuilder.build_py_coverage", "inspect", _viewing_inspect),
            Seam(coverage, "CoverageBuilder.build_py_coverage", "safe_getattr", viewing_getattr),
        ]
    return seams


def _holds(seam: Seam) -> bool:
    """Whether this Sphinx still has the caller, and the caller still uses the name."""
    try:
        module = importlib.import_module(seam.module)
        caller = inspect.unwrap(operator.attrgetter(seam.caller)(module))
        return hasattr(module, seam.name) and seam.name in caller.__code__.co_names
    except (ImportError, AttributeError):
        return False


_applied: list[Patch] = []


def apply(app: Sphinx, view: View) -> None:
    """Patch Sphinx, and warn of each place that this version of it no longer has."""
    undo()  # An application that failed while starting up never saw `build-finished`.
    for seam in _seams(app):
        if _holds(seam):
            module = importlib.import_module(seam.module)
            _applied.append(Patch(module, seam.name, partial(seam.wrap, view)))
            _applied[-1].apply()
        else:
            logger.warning(
                f"in Sphinx {sphinx.__version__}, {seam.module}.{seam.caller} no longer uses "
                f"{seam.name}, so JIT kernels may be missing or shown as data. "
                "Upgrade stepscope-docs, or use an earlier Sphinx.",
                type="stepscope",
                subtype="patch",
                once=True,
            )


def undo() -> None:
    """Leave Sphinx as it was found."""
    while _applied:
        _applied.pop().undo()
