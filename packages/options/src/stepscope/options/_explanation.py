"""Where values come from, as plain data."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Setting:
    """One value that an option was given. `where` is `path:line`, or a variable's name."""

    value: Any
    layer: Literal["default", "environment", "update", "scope"]
    where: str

    def __str__(self) -> str:
        return f"{self.value!r} ({self.layer}, {self.where})"


@dataclass(frozen=True, repr=False)
class Explanation:
    """An option's value, where it was set, and the settings that it overrides, nearest first."""

    name: str
    value: Any
    layer: Literal["default", "environment", "update", "scope"]
    where: str
    overrides: tuple[Setting, ...]
    description: str

    def __repr__(self) -> str:
        lines = [f"{self.name} = {Setting(self.value, self.layer, self.where)}"]
        return "\n".join(lines + [f"  overrides {setting}" for setting in self.overrides])
