"""A process's notes, as the schema's types."""

from typing import Any, TypeVar

from stepscope.core import Process
from stepscope.runs._schema.notes import KIND_OF, Watching

T = TypeVar("T")


def notes_of(process: Process, note_type: type[T]) -> list[T]:
    """Fields that a later release added are ignored, and so is a note that lacks a field."""
    schema: Any = note_type
    required = set(schema._fields) - schema._field_defaults.keys()
    return [
        note_type(**{name: fields[name] for name in schema._fields if name in fields})
        for fields in process.notes(KIND_OF[note_type])
        if required <= fields.keys()
    ]


def has_note(process: Process, *note_types: type) -> bool:
    return any(notes_of(process, each) for each in note_types)


def watching(process: Process) -> Watching:
    """Its first note of that kind, or an empty one."""
    return next(iter(notes_of(process, Watching)), Watching(None))
