"""Links each documented object to its lines in the repository, at the built commit."""

from stepscope.docs.source_links._setup import setup

__all__ = ["setup"]
