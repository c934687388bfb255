"""PyTorch operations that obey the options in force. Importing this imports torch."""

from stepscope.options.nn._apply import Applied, apply
from stepscope.options.nn._checkpoint import checkpoint
from stepscope.options.nn._chunked import chunked
from stepscope.options.nn._cross_entropy import linear_cross_entropy
from stepscope.options.nn._matmul import linear, matmul

__all__ = ["Applied", "apply", "checkpoint", "chunked", "linear", "linear_cross_entropy", "matmul"]
