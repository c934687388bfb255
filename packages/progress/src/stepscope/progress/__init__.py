"""Progress bars for any loop and for ignite engines, with the time left for the whole run."""

from stepscope.progress._bar import bar
from stepscope.progress._ignite.progress_bar import Handle, ProgressBar
from stepscope.progress._tqdm.drop_in import tqdm, trange

__all__ = ["Handle", "ProgressBar", "bar", "tqdm", "trange"]
