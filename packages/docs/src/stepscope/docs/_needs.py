"""Whether this machine has what an example needs. Nothing that is asked about gets imported."""

import importlib.machinery
import importlib.metadata
import importlib.util
import os
import subprocess
from pathlib import Path

from packaging.requirements import Requirement


def is_available(need: str) -> bool:
    """`need` is "gpu", a requirement or a module's name. Raises `ValueError` otherwise."""
    if need.lower() == "gpu":
        return _has_gpu()
    wanted = Requirement(need)
    if wanted.marker and not wanted.marker.evaluate():
        return True
    try:
        return wanted.specifier.contains(importlib.metadata.version(wanted.name), prereleases=True)
    except importlib.metadata.PackageNotFoundError:
        return not wanted.specifier and _has_module(wanted.name)


def _has_module(name: str) -> bool:
    """Goes folder by folder, since `find_spec` of a dotted name would import its parents."""
    top, *parts = name.split(".")
    module = importlib.util.find_spec(top)
    for part in parts:
        folders = list(module.submodule_search_locations or ()) if module else []
        module = importlib.machinery.PathFinder.find_spec(part, folders)
    # Any folder on the path passes for a namespace package, which has no origin.
    return bool(module and module.origin)


def _has_gpu() -> bool:
    """Asks in another process: starting CUDA in this one would break Sphinx's forked workers."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in {"", "-1"}:
        return False
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=60, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return Path("/dev/kfd").exists()  # AMD's compute driver.
    return b"GPU 0" in listed.stdout
