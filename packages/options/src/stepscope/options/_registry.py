"""The options that exist, and their values for the process."""

import os
import threading
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar, overload

from stepscope.options import _conversion
from stepscope.options._errors import OptionError, suggestion
from stepscope.options._explanation import Explanation, Setting
from stepscope.options._layers import (
    add_attribute,
    caller,
    place,
    process_settings,
    process_values,
    set_for_process,
    settings_of,
)
from stepscope.options._recomputation import keep_options_in_checkpoints
from stepscope.options._stack import get_top
from stepscope.options._tracing import live, traced_as

T = TypeVar("T")

PREFIX = "STEPSCOPE_OPTION_"
_BUILT_IN = "built in"


class Option(Generic[T]):
    """The handle that `REGISTRY.register` returns. A type checker knows what `get` gives."""

    def __init__(self, *, _name: str, _description: str, _convert: _conversion.Converter) -> None:
        self._name, self._description, self._convert = _name, _description, _convert

    def get(self) -> T:
        """The value in force in this thread and task."""
        value: T = REGISTRY.get(self._name)
        return value

    def _clean(self, value: object, source: str = "") -> Any:
        try:
            return self._convert(value)
        except (ValueError, TypeError) as error:
            raise OptionError(f"{source or self._name} cannot be {value!r}: {error}") from None

    def __reduce__(self) -> tuple[object, ...]:
        # A model that keeps a handle must pickle, and validators do not.
        return find, (self._name,)

    def __repr__(self) -> str:
        return f"<Option {self._name} = {self.get()!r}>"


_options: dict[str, Option[Any]] = {}
_lock = threading.RLock()


def _unknown(name: str) -> OptionError:
    hint = suggestion(str(name), _options) or f" The options are {', '.join(sorted(_options))}."
    return OptionError(f"There is no option {name!r}.{hint} REGISTRY.register adds new ones.")


def find(name: str) -> Option[Any]:
    """The option called `name`, or an error that suggests one."""
    if name not in _options:
        raise _unknown(name)
    return _options[name]


def _environment(option: Option[Any]) -> tuple[Setting, ...]:
    variable = PREFIX + option._name.upper()
    # Docker's --env-file and Windows' `set` leave the quotes in the value.
    text = os.environ.get(variable, "").strip()
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1]
    if not text:
        return ()
    value = option._clean(text, f"The environment variable {variable}")
    return (Setting(value, "environment", variable),)


def add_built_in(
    name: str, convert: _conversion.Converter, description: str, default: object = None
) -> Option[Any]:
    """Like `register`, for an option that nobody may register again."""
    option = _options[name] = Option(_name=name, _description=description, _convert=convert)
    set_for_process(name, (*_environment(option), Setting(default, "default", _BUILT_IN)))
    add_attribute(name)
    return option


class Registry:
    """All options, each with the layers default < environment < `update` < scope."""

    @overload
    def register(
        self,
        name: str,
        default: None,
        *,
        type: Callable[[Any], T],
        choices: Iterable[T] | None = None,
        validator: Callable[[T], object] | None = None,
        description: str = "",
    ) -> Option[T | None]: ...

    @overload
    def register(
        self,
        name: str,
        default: None,
        *,
        choices: Iterable[Any] | None = None,
        validator: Callable[[Any], object] | None = None,
        description: str = "",
    ) -> Option[Any]: ...

    @overload
    def register(
        self,
        name: str,
        default: T,
        *,
        type: Callable[[Any], T] | None = None,
        choices: Iterable[T] | None = None,
        validator: Callable[[T], object] | None = None,
        description: str = "",
    ) -> Option[T]: ...

    def register(
        self,
        name: str,
        default: Any,
        *,
        type: Callable[[Any], Any] | None = None,
        choices: Iterable[Any] | None = None,
        validator: Callable[[Any], object] | None = None,
        description: str = "",
    ) -> Option[Any]:
        """Add an option, read its variable `STEPSCOPE_OPTION_<NAME>`, and return its handle.

        `type` is a class, or a function that converts a value and raises ValueError on a bad
        one. `choices` lists the allowed values. Without either, values must be like the default.
        `validator` sees the converted value, and refuses it by raising ValueError or returning
        False. A name may be registered again with the same default, as when a notebook's cell
        is run twice.

        Raises `OptionError` if the name is taken, or if the default or the variable is refused.
        """
        if not (isinstance(name, str) and name.isidentifier() and name == name.lower()):
            raise OptionError(f"An option's name must be a lower-case identifier, not {name!r}.")
        convert = _conversion.declared(default, type, choices)
        if validator is not None:
            convert = _conversion.validated(convert, validator, description)
        option = Option[Any](_name=name, _description=description, _convert=convert)
        if default is not None:
            default = option._clean(default, f"The default of {name}")
        with _lock:
            earlier = process_settings.get(name, ())
            if earlier and (earlier[-1].where == _BUILT_IN or earlier[-1].value != default):
                raise OptionError(
                    f"{name!r} is already an option: {earlier[-1]}. Choose another name, or "
                    "change its value with REGISTRY.update."
                )
            above = earlier[:-1] if earlier else _environment(option)
            set_for_process(name, (*above, Setting(default, "default", place(caller()))))
            _options[name] = option
            add_attribute(name)
        return option

    def _traced_get(self, name: str) -> Any:
        for values in (*reversed(live.entered), live.values, process_values):
            if name in values:
                return values[name]
        raise _unknown(name)

    @traced_as(_traced_get)
    def get(self, name: str) -> Any:
        """The value in force in this thread and task."""
        scoped = get_top()[0]
        if scoped and name in scoped:
            return scoped[name]
        try:
            return process_values[name]
        except KeyError:
            raise _unknown(name) from None

    def update(self, name: str, value: object) -> None:
        """Set an option for the whole process. Scopes still override it. None takes it back."""
        option = find(name)
        new = () if value is None else (Setting(option._clean(value), "update", place(caller())),)
        keep_options_in_checkpoints()
        with _lock:
            kept = (setting for setting in process_settings[name] if setting.layer != "update")
            set_for_process(name, (*new, *kept))

    def explain(self, name: str) -> Explanation:
        """The value in force, where it was set, and what it overrides."""
        description = find(name)._description
        first, *rest = settings_of(name)
        return Explanation(name, first.value, first.layer, first.where, tuple(rest), description)

    def __repr__(self) -> str:
        return f"<REGISTRY {', '.join(f'{name}={self.get(name)!r}' for name in list(_options))}>"


REGISTRY = Registry()
"""The process's one registry, with the methods `register`, `get`, `update` and `explain`."""
