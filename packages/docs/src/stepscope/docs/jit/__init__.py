"""Documents JIT wrappers as the functions they wrap."""

from stepscope.docs.jit._setup import setup

__all__ = ["setup"]
