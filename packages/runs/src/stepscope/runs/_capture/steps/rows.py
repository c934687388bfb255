"""A step as rows of the tables `steps` and `outside`."""

from stepscope.runs._capture.steps.segmenter import Step
from stepscope.runs._schema.phases import CHECKPOINT, VALIDATION

Row = tuple[float, ...]


def step_row(step: Step) -> Row:
    number, end, spent, queued, flags = step
    data, forward, backward, optimizer, _, _, _, _ = spent
    return (
        number,
        end,
        sum(spent) / 1e9,
        data / 1e9,
        forward / 1e9,
        backward / 1e9,
        optimizer / 1e9,
        queued / 1e9,
        flags,
    )


def outside_row(number: int, spent: list[int]) -> Row | None:
    """None if the step held no validation and no checkpoint."""
    if spent[VALIDATION] or spent[CHECKPOINT]:
        return number, spent[VALIDATION] / 1e9, spent[CHECKPOINT] / 1e9
    return None
