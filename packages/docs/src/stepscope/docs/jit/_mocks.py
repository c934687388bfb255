"""Warnings about kernels whose decorators come from `autodoc_mock_imports`."""

from collections.abc import Sequence
from types import FunctionType
from typing import Any

from sphinx.util import logging

from stepscope.docs._layers import is_mock
from stepscope.docs.jit._module_source import analyzed

logger = logging.getLogger(__name__)

_MOCKED = "_stepscope_mocked"


def note_mocks(stand_in: FunctionType, layers: Sequence[object]) -> None:
    """Sphinx sees through one mocked decorator. Mark what stood under more, in case it is shown."""
    mocks = [layer for layer in layers if is_mock(layer)]
    if mocks and len(layers) > 2:
        vars(stand_in)[_MOCKED] = repr(mocks[0]).partition(".")[0]


def warn_if_mocked(name: str, documented: object) -> None:
    """Warn of a kernel that Sphinx alone would have lost under a stack of mocked decorators."""
    if isinstance(documented, FunctionType) and (package := vars(documented).get(_MOCKED)):
        _warn(
            f"the kernel {name} is lost to the mocked import {package}, "
            "so only its bare function is shown"
        )


def warn_if_lost(owner: Any, name: str) -> None:
    """Warn if the source defines a public function where `owner` has only a mock."""
    if isinstance(owner, type):
        module, path = owner.__module__, f"{owner.__qualname__}.{name}"
    else:
        module, path = owner.__name__, name
    if name.startswith("_") or is_mock(owner):
        return
    source = analyzed(module)
    if source and path in source.tags and source.tags[path][0] == "def":
        _warn(f"the kernel {module}.{path} is lost to a mocked import, and cannot be documented")


def _warn(loss: str) -> None:
    logger.warning(
        f"{loss}. Take its package out of autodoc_mock_imports: "
        "triton, for one, imports without a GPU.",
        type="stepscope",
        subtype="mocked",
        once=True,
    )
