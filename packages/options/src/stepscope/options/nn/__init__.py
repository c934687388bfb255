"""PyTorch operations that obey the options in force. Importing this imports torch."""

from stepscope.options.nn._applied import Applied
from stepscope.options.nn._apply import apply
from stepscope.options.nn._checkpoint import checkpoint
from stepscope.options.nn._chunked import chunked
from stepscope.options.nn._cross_entropy import linear_cross_entropy
from stepscope.options.nn._matmul import linear, matmul
from stepscope.options.nn._save_memory.entry import save_memory

__all__ = [
    "Applied",
    "apply",
    "checkpoint",
    "chunked",
    "linear",
    "linear_cross_entropy",
    "matmul",
    "save_memory",
]
