"""What the environment asks for. It is read once, on import."""

import os

TOOL_VARIABLE = "NVTX_INJECTION64_PATH"


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "0") not in ("", "0")


def is_our_library(path: str) -> bool:
    """Whether `path` is this package's extension, from this installation or another."""
    folder, name = os.path.split(path)
    return folder.endswith(os.path.join("stepscope", "profiling")) and name.startswith("_native.")


def has_foreign_tool() -> bool:
    """Whether the environment names an NVTX tool other than Stepscope."""
    path = os.environ.get(TOOL_VARIABLE, "")
    return bool(path) and not is_our_library(path)


ENABLED = not _is_on("NVTX_DISABLE")
PURE_PYTHON = _is_on("STEPSCOPE_PURE_PYTHON")
TOOL_ATTACHED = ENABLED and has_foreign_tool()


def enabled() -> bool:
    """False if `NVTX_DISABLE` has turned annotations off. It does not say who is listening."""
    return ENABLED
