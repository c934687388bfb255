"""What capture writes and analysis reads. These numbers and columns are part of the format."""

from typing import NamedTuple

PHASES = (
    "data",
    "forward",
    "backward",
    "optimizer",
    "other",
    "validation",
    "checkpoint",
    "startup",
)
DATA, FORWARD, BACKWARD, OPTIMIZER, OTHER, VALIDATION, CHECKPOINT, STARTUP = range(len(PHASES))
STEP_PHASES = PHASES[: OTHER + 1]

# Durations are in seconds. A step's `other` is what remains of its span.
TABLES = {
    "steps": {"step": "I", "end": "q", "span": "f"}
    | dict.fromkeys(PHASES[:OTHER], "f")
    | {"queued": "f", "flags": "B"},
    "outside": {"step": "I", "validation": "f", "checkpoint": "f"},
    "device": {"step": "I"} | dict.fromkeys(STEP_PHASES, "f"),
    "samples": {"time": "q", "quiet": "f", "stack": "I", "phase": "B"},
    "memory": {"time": "q", "step": "I", "host": "q", "available": "q", "device": "q"},
    "loss": {"step": "I", "value": "f"},
}

# Flags of a step.
NEW_EPOCH, NEW_OPTIMIZER = 1, 2

# Flags of a stack: in a module's forward, in communication, importing or compiling, and long
# outside the training loop or in eval mode.
IN_MODEL, WAITING, PREPARING, LEFT_LOOP = 1, 2, 4, 8

# How the supervisor speaks to the processes below it.
LAUNCH_VARIABLE = "STEPSCOPE_LAUNCH"
OWNER_VARIABLE = "STEPSCOPE_WATCHED_RANK"
FIND_NAN_VARIABLE = "STEPSCOPE_FIND_NAN_FROM"
CAPTURE_NVTX_VARIABLE = "STEPSCOPE_CAPTURE_NVTX"


class Frame(NamedTuple):
    """One call of a stack, as notes hold it. Only the user's own frames keep their source."""

    path: str
    line: int
    function: str
    is_user: bool
    source: str
