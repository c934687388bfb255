"""Where values come from, as plain data."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Setting:
    """A `value` that an option was given, in which `layer`, and `where`.

    `where` is `path:line`, a variable's name, or "built in".
    """

    value: Any
    layer: Literal["default", "environment", "update", "scope"]
    where: str

    def __str__(self) -> str:
        return f"{self.value!r} ({self.layer}, {self.where})"


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `REGISTRY.explain` returns. Print it to see every layer.

    `name` and `description` are the option's. `value`, `layer` and `where` are those of the
    `Setting` in force, and `overrides` has the settings beneath it, nearest first.
    """

    name: str
    value: Any
    layer: Literal["default", "environment", "update", "scope"]
    where: str
    overrides: tuple[Setting, ...]
    description: str

    def __repr__(self) -> str:
        lines = [f"{self.name} = {Setting(self.value, self.layer, self.where)}"]
        return "\n".join(lines + [f"  overrides {setting}" for setting in self.overrides])
