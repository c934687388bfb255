"""Stepscope: where a training run's time went, on which rank, and in which line.

Each name here is imported from its own package when it is first used.
"""

import importlib
import pkgutil
from typing import TYPE_CHECKING

# The other packages may be installed elsewhere on sys.path, as editable installs are.
__path__ = pkgutil.extend_path(__path__, __name__)

__all__ = [
    "REGISTRY",
    "OptionsScope",
    "ProgressBar",
    "annotate",
    "bar",
    "configure_logging",
    "counter",
    "draw_model",
    "get_logger",
    "mark",
    "monitor",
    "read",
    "record",
    "step",
    "track",
    "view_tracker",
]

if TYPE_CHECKING:
    from stepscope import core as core
    from stepscope import docs as docs
    from stepscope import options as options
    from stepscope import profiling as profiling
    from stepscope import progress as progress
    from stepscope import runs as runs
    from stepscope import tracker as tracker
    from stepscope.core import configure_logging, get_logger, read, record
    from stepscope.options import REGISTRY, OptionsScope
    from stepscope.profiling import annotate, counter, mark
    from stepscope.progress import ProgressBar, bar
    from stepscope.runs import monitor, step
    from stepscope.tracker import draw_model, track, view_tracker
else:
    # Out of a type checker's sight, or it would accept any misspelt name.
    _PACKAGES = {
        "core": ("configure_logging", "get_logger", "read", "record"),
        "docs": (),
        "options": ("REGISTRY", "OptionsScope"),
        "profiling": ("annotate", "counter", "mark"),
        "progress": ("ProgressBar", "bar"),
        "runs": ("monitor", "step"),
        "tracker": ("draw_model", "track", "view_tracker"),
    }

    def __getattr__(name):
        for package, names in _PACKAGES.items():
            if name == package or name in names:
                try:
                    module = importlib.import_module(f"{__name__}.{package}")
                except ModuleNotFoundError as error:
                    if error.name != f"{__name__}.{package}":
                        raise
                    raise AttributeError(
                        f"stepscope.{name} needs the package stepscope-{package}: "
                        f"install packages/{package} from Stepscope's repository"
                    ) from error
                value = globals()[name] = module if name == package else getattr(module, name)
                return value
        raise AttributeError(f"module 'stepscope' has no attribute {name!r}")

    def __dir__():
        return sorted({*__all__, *_PACKAGES})
