"""Which events a bar may advance and close on. The errors are worded as ignite's are."""

from typing import Any

from ignite.engine import Engine, Events

from stepscope.progress._ignite.timeline import allows

STEP_EVENTS = (Events.ITERATION_STARTED, Events.ITERATION_COMPLETED)
EPOCH_EVENTS = (Events.EPOCH_STARTED, Events.EPOCH_COMPLETED)
_ORDER = (Events.STARTED, EPOCH_EVENTS[0], *STEP_EVENTS, EPOCH_EVENTS[1], Events.COMPLETED)


def is_filtered(event: object) -> bool:
    return getattr(event, "filter", None) is not None


def unfiltered(event: Any) -> Any:
    """The event itself. ignite tells events apart by name alone."""
    return event.name if is_filtered(event) else event


def check_events(engine: Engine, event: Any, closing: Any) -> None:
    for role, given in (("Logging", event), ("Closing", closing)):
        name = getattr(given, "name", given)
        if not allows(engine, given):
            raise ValueError(f"{role} event {name} is not in allowed events for this engine")
        if given in list(Events) and given not in _ORDER:
            usable = ", ".join(known.name for known in _ORDER)
            raise ValueError(f"{role} event {name} should be a custom event, or one of {usable}")
    if is_filtered(closing):
        raise ValueError("Closing Event should not be a filtered event")
    ordered = event in _ORDER and closing in _ORDER
    if event == closing or (ordered and _ORDER.index(event) > _ORDER.index(closing)):
        raise ValueError(f"Logging event {event} should be called before closing event {closing}")
