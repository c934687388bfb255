"""Whether this machine has what an example needs. Nothing that is asked about gets imported."""

import importlib.metadata
import importlib.util
import os
import subprocess
from pathlib import Path

from packaging.requirements import Requirement


def is_available(need: str) -> bool:
    """`need` is "gpu", a requirement or a module's name. Raises `InvalidRequirement` otherwise."""
    if need.lower() == "gpu":
        return _has_gpu()
    wanted = Requirement(need)
    if wanted.marker and not wanted.marker.evaluate():
        return True
    try:
        return wanted.specifier.contains(importlib.metadata.version(wanted.name), prereleases=True)
    except importlib.metadata.PackageNotFoundError:
        # Looking for a dotted name would import its parent.
        module = importlib.util.find_spec(wanted.name.partition(".")[0])
        # Any folder on the path passes for a namespace package, which has no origin.
        return bool(module and module.origin and not wanted.specifier)


def _has_gpu() -> bool:
    """Asks in another process: starting CUDA in this one would break Sphinx's forked workers."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in {"", "-1"}:
        return False
    try:
        return (
            b"GPU 0"
            in subprocess.run(
                ["nvidia-smi", "-L"], capture_output=True, timeout=60, check=False
            ).stdout
        )
    except (OSError, subprocess.TimeoutExpired):
        return Path("/dev/kfd").exists()  # AMD's compute driver.
