"""Starts watching in each Python that `stepscope run` leads to, which finds this on PYTHONPATH.

That Python may be old or lack Stepscope, so this file keeps to old syntax and fails in silence.
"""

import os
import sys


def _run_the_sitecustomize_that_this_hides():  # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)  # The import system expects to find one.


def _watch():  # type: () -> None
    if sys.version_info >= (3, 11):  # noqa: UP036
        try:
            from stepscope.runs._capture.boot import boot
        except ImportError:
            return
        boot()


try:
    _run_the_sitecustomize_that_this_hides()
finally:
    _watch()
