"""The phases that a training thread's time is divided into."""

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
