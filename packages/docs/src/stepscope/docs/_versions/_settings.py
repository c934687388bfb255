"""Reading a YAML file of settings, with errors that name the key."""

import reprlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import yaml

from stepscope.core import StepscopeError


class _Loader(yaml.SafeLoader):
    """Keeps numbers as they were typed, since `python: 3.10` does not mean 3.1."""


for _kind in ("int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)


@dataclass(frozen=True)
class Setting:
    """The `value` under the dotted `key` of `file`. It is false if it is absent or empty."""

    file: str
    key: str
    value: Any

    @classmethod
    def read(cls, path: Path, name: str) -> "Setting":
        try:
            return cls(name, "", yaml.load(path.read_bytes(), _Loader))
        except yaml.MarkedYAMLError as error:
            line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
            reason = line + ", ".join(filter(None, [error.context, error.problem]))
        except yaml.YAMLError as error:
            reason = f"{str(error).splitlines()[0]}. Is it saved as UTF-8?"
        except RecursionError:
            reason = "it is nested too deeply"
        raise StepscopeError(f"{name} is not valid YAML: {reason}")

    def __bool__(self) -> bool:
        return bool(self.value)

    def __str__(self) -> str:
        return f"{self.file}: {self.key or 'the file'}"

    def __getitem__(self, name: str) -> "Setting":
        key = f"{self.key}.{name}" if self.key else name
        return Setting(self.file, key, self._mapping().get(name))

    def refuse(self, expected: str) -> NoReturn:
        raise StepscopeError(f"{self} is {reprlib.repr(self.value)}, but must be {expected}.")

    def others(self, *known: str) -> list["Setting"]:
        """The entries of a mapping, except those with `known` names."""
        names = [str(name) for name in self._mapping() if name not in known]
        return [self[name if name.isprintable() else repr(name)] for name in names]

    def entries(self) -> list["Setting"]:
        """The items of a list. A single item may be written without the list."""
        if not isinstance(self.value, list):
            return [self] if self else []
        return [Setting(self.file, f"{self.key}[{n}]", item) for n, item in enumerate(self.value)]

    def text(self) -> str:
        if not isinstance(self.value, str) or not self.value.isprintable():
            self.refuse("one line of text")
        return self.value.strip()

    def path(self, root: Path) -> Path:
        """A file or folder that exists, given from `root`."""
        path = (root / self.text()).resolve()
        if not path.is_relative_to(root) or not path.exists():
            self.refuse("a path that this ref has, from the repository's root")
        return path

    def _mapping(self) -> dict[Any, Any]:
        if self.value is not None and not isinstance(self.value, dict):
            self.refuse("a mapping of keys to values")
        return self.value or {}
