"""Progress bars for any loop and for ignite engines, with the time left for the whole run."""

from stepscope.progress._bar import bar
from stepscope.progress._ignite.progress_bar import Handle, ProgressBar

__all__ = ["Handle", "ProgressBar", "bar"]
