"""Progress bars with the time left for the whole run: drop-ins for tqdm's and ignite's."""

from stepscope.progress._bar import bar
from stepscope.progress._ignite.progress_bar import Handle, ProgressBar
from stepscope.progress._tqdm.drop_in import tqdm, trange

__all__ = ["Handle", "ProgressBar", "bar", "tqdm", "trange"]
