"""The extension that loads every part, and what each part tells Sphinx about itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sphinx.application import Sphinx
    from sphinx.util.typing import ExtensionMetadata

PARTS = ("jit", "hidden_parameters", "source_links", "mlir", "gallery")


def metadata() -> ExtensionMetadata:
    """Raise `env_version` when doctrees that an earlier release cached would be wrong."""
    return {"env_version": 1, "parallel_read_safe": True, "parallel_write_safe": True}


def setup(app: Sphinx) -> ExtensionMetadata:
    """Load every part. Each is idle until a project has something for it to do."""
    for part in PARTS:
        app.setup_extension(f"stepscope.docs.{part}")
    return metadata()
