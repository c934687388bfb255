"""Sphinx extensions for ML libraries. `extensions = ["stepscope.docs"]` loads them all."""

from stepscope.docs._extension import setup

__all__ = ["setup"]
