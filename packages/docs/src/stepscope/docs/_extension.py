"""The extension that loads every part, and what each part tells Sphinx about itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sphinx.application import Sphinx
    from sphinx.util.typing import ExtensionMetadata

PARTS = ("jit", "hidden_parameters", "source_links", "mlir", "gallery")
_AUTOSUMMARY = "sphinx.ext.autosummary"


def metadata() -> ExtensionMetadata:
    """Raise `env_version` when doctrees that an earlier release cached would be wrong."""
    return {"env_version": 1, "parallel_read_safe": True, "parallel_write_safe": True}


def setup(app: Sphinx) -> ExtensionMetadata:
    """Load every part, and autosummary. Each is idle until a project has something for it to do."""
    for part in PARTS:
        app.setup_extension(f"stepscope.docs.{part}")
    app.setup_extension(_AUTOSUMMARY)
    app.connect("builder-inited", _spare_markdown_projects, priority=100)
    return metadata()


def _spare_markdown_projects(app: Sphinx) -> None:
    """Autosummary warns where it can write no pages, which fails a project that never asked."""
    from sphinx.ext.autosummary import get_rst_suffix

    if _AUTOSUMMARY not in app.config.extensions and get_rst_suffix(app) is None:
        app.config.autosummary_generate = False
