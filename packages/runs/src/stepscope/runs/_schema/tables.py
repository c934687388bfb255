"""The columns of each table, as `struct` codes."""

from stepscope.runs._schema.phases import OTHER, PHASES, STEP_PHASES

# Durations are in seconds. A step's `other` is what remains of its span.
TABLES = {
    "steps": {"step": "I", "end": "q", "span": "f"}
    | dict.fromkeys(PHASES[:OTHER], "f")
    | {"queued": "f", "flags": "B"},
    "outside": {"step": "I", "validation": "f", "checkpoint": "f"},
    "device": {"step": "I"} | dict.fromkeys(STEP_PHASES, "f") | {"end": "q", "backlog": "f"},
    "samples": {"time": "q", "quiet": "f", "stack": "I", "phase": "B"},
    "memory": {"time": "q", "step": "I", "host": "q", "available": "q", "device": "q"},
    "loss": {"step": "I", "value": "f"},
}

# Flags of a step.
NEW_EPOCH, NEW_OPTIMIZER = 1, 2
