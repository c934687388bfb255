"""Connecting the stand-ins to autodoc, autosummary, coverage and viewcode."""

from functools import partial
from types import ModuleType

from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.util.inspect import safe_getattr
from sphinx.util.typing import ExtensionMetadata

from stepscope.docs._extension import metadata
from stepscope.docs._wrapper_rules import peeler_of
from stepscope.docs.jit import _patches
from stepscope.docs.jit._mocks import warn_if_mocked
from stepscope.docs.jit._stand_ins import as_documented
from stepscope.docs.jit._viewcode import Viewcode


def setup(app: Sphinx) -> ExtensionMetadata:
    """Load this part alone, with autodoc."""
    app.setup_extension("sphinx.ext.autodoc")
    app.setup_extension("stepscope.docs._wrapper_rules")
    app.connect("config-inited", _connect)
    app.connect("autodoc-process-docstring", _check_mocks)
    # The patches stand while autosummary writes its pages, and again during each build.
    # At the end of a build they go first, since another listener may raise.
    app.connect("builder-inited", _patch, priority=400)
    app.connect("builder-inited", lambda *_: _patches.undo(), priority=900)
    app.connect("env-before-read-docs", _patch)
    app.connect("build-finished", lambda *_: _patches.undo(), priority=0)
    return metadata()


def _connect(app: Sphinx, config: Config) -> None:
    """By now all extensions are loaded, so their getters for narrower types come before ours."""
    getter = _patches.viewing_getattr(partial(as_documented, peeler_of(app)), safe_getattr)
    app.add_autodoc_attrgetter(ModuleType, getter)
    app.add_autodoc_attrgetter(type, getter)
    if "sphinx.ext.viewcode" in app.extensions:
        viewcode = Viewcode(peeler_of(app))
        app.connect("viewcode-follow-imported", viewcode.follow_imported, priority=900)
        app.connect("viewcode-find-source", viewcode.find_source, priority=900)


def _patch(app: Sphinx, *_: object) -> None:
    _patches.apply(app, partial(as_documented, peeler_of(app)))


def _check_mocks(app: Sphinx, kind: str, name: str, documented: object, *_: object) -> None:
    warn_if_mocked(name, documented)
