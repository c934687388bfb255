"""nvtx's `Domain` interface."""

import dataclasses
from typing import Any

from stepscope.profiling._annotations import mark, pop_range, push_range
from stepscope.profiling._started import end_range, start_range
from stepscope.profiling._style import Category, Color, Text, style_of, to_text
from stepscope.profiling._torch import do_nothing, traced_as

_FIELDS = ("message", "color", "category", "payload")


@dataclasses.dataclass
class EventAttributes:
    """An event's arguments, kept for reuse. They can be assigned to between events."""

    message: Text
    color: Color
    category: Category
    payload: object


class Domain:
    """Marks and ranges in the domain called `name`, which is None for the default one.

    Each event takes attributes from `get_event_attributes`, or that method's keywords, or both. As
    in nvtx, keywords then change the attributes.
    """

    def __init__(self, name: Text = None) -> None:
        self.name = name

    def __repr__(self) -> str:
        return f"get_domain({self.name!r})"

    def get_event_attributes(
        self,
        message: Text = None,
        color: Color = None,
        category: Category = None,
        payload: object = None,
    ) -> EventAttributes:
        """Arguments for any number of events. They are its attributes, and can be set."""
        _check(message, color, category)
        return EventAttributes(message, color, category, payload)

    def set_event_attributes(self, attributes: EventAttributes, **fields: Any) -> None:
        """Change the `message`, `color`, `category` or `payload` of `attributes`."""
        kept = {name: getattr(attributes, name) for name in _FIELDS}
        changed = self.get_event_attributes(**{**kept, **fields})
        for name in fields:
            setattr(attributes, name, getattr(changed, name))

    def get_registered_string(self, string: str) -> str:
        """`string` itself: every message is registered on first use."""
        return string

    def get_category_id(self, name: str) -> str:
        """`name` itself, which serves wherever a category does."""
        return name

    def mark(self, attributes: EventAttributes | None = None, **fields: Any) -> None:
        """Mark a moment."""
        mark(*self._arguments(attributes, fields))

    def push_range(self, attributes: EventAttributes | None = None, **fields: Any) -> None:
        """Begin a range that nests on this thread or task."""
        push_range(*self._arguments(attributes, fields))

    def pop_range(self) -> None:
        """End the innermost pushed range."""
        pop_range(self.name)

    def start_range(self, attributes: EventAttributes | None = None, **fields: Any) -> int:
        """Start a range that may end anywhere, and return its id."""
        return start_range(*self._arguments(attributes, fields))

    def end_range(self, range_id: int) -> None:
        """End a started range."""
        end_range(range_id)

    def _arguments(
        self, attributes: EventAttributes | None, fields: dict[str, Any]
    ) -> tuple[Text, Color, Text, Category, object]:
        if attributes is None:
            attributes = self.get_event_attributes(**fields)
        elif not isinstance(attributes, EventAttributes):
            raise TypeError(
                f"attributes must come from get_event_attributes(), and {attributes!r} does not: "
                "pass a message as message=..."
            )
        elif fields:
            self.set_event_attributes(attributes, **fields)
        return (
            attributes.message,
            attributes.color,
            self.name,
            attributes.category,
            attributes.payload,
        )


_domains: dict[str, Domain] = {}


@traced_as(lambda name=None: Domain(name))
def get_domain(name: Text = None) -> Domain:
    """The domain called `name`, or the default one."""
    text = to_text("name", name)
    return _domains.get(text) or _domains.setdefault(text, Domain(text or None))


@traced_as(do_nothing)
def _check(message: Text, color: Color, category: Category) -> None:
    style_of(message, color, None, category)
