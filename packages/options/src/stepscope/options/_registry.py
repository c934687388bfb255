"""The options that exist, the built-in ones among them, and their values for the process."""

import difflib
import logging
import os
import threading
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar, overload

from stepscope.core import get_logger
from stepscope.options import _conversion
from stepscope.options._errors import OptionError, suggestion
from stepscope.options._explanation import Explanation, Setting
from stepscope.options._layers import (
    caller,
    place,
    process_settings,
    process_values,
    set_for_process,
    settings_of,
)
from stepscope.options._stack import get_top
from stepscope.options._tracing import live, traced_as

T = TypeVar("T")

_PREFIX = "STEPSCOPE_OPTION_"


class Option(Generic[T]):
    """The handle that `REGISTRY.register` returns. A type checker knows what `get` gives."""

    def __init__(self, name: str, description: str, convert: _conversion.Converter) -> None:
        self.name = name
        self.description = description
        self._convert = convert

    def get(self) -> T:
        """The value in force in this thread and task."""
        value: T = REGISTRY.get(self.name)
        return value

    def _clean(self, value: object, source: str = "") -> Any:
        try:
            return self._convert(value)
        except (ValueError, TypeError) as error:
            raise OptionError(f"{source or self.name} cannot be {value!r}: {error}") from None

    def __reduce__(self) -> tuple[object, ...]:
        return find, (self.name,)  # A model that keeps a handle must pickle, and validators do not.

    def __repr__(self) -> str:
        return f"<Option {self.name} = {self.get()!r}>"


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
    variable = _PREFIX + option.name.upper()
    # Docker's --env-file and Windows' `set` leave the quotes in the value.
    text = os.environ.get(variable, "").strip()
    if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        text = text[1:-1]
    if not text:
        return ()
    value = option._clean(text, f"The environment variable {variable}")
    return (Setting(value, "environment", variable),)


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
        one. Without it, values must be like the default. `choices` lists the allowed values.
        `validator` sees the converted value, and refuses it by raising ValueError or returning
        False. A name may be registered again with the same default, as when a notebook's cell
        is run twice.
        """
        if not (isinstance(name, str) and name.isidentifier() and name == name.lower()):
            raise OptionError(f"An option's name must be a lower-case identifier, not {name!r}.")
        if choices is not None:
            convert = _conversion.one_of(choices)
        elif type is not None:
            convert = _conversion.of_type(type)
        else:
            convert = _conversion.like(default)
        if validator is not None:
            convert = _conversion.validated(convert, validator, description)
        option = Option[Any](name, description, convert)
        if default is not None:
            default = option._clean(default, f"The default of {name}")
        with _lock:
            earlier = process_settings.get(name, ())
            if earlier and (earlier[-1].where == _BUILT_IN or earlier[-1].value != default):
                raise OptionError(f"{name!r} is already an option: {earlier[-1]}.")
            above = earlier[:-1] if earlier else _environment(option)
            set_for_process(name, (*above, Setting(default, "default", place(caller()))))
            _options[name] = option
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
        with _lock:
            kept = (setting for setting in process_settings[name] if setting.layer != "update")
            set_for_process(name, (*new, *kept))

    def explain(self, name: str) -> Explanation:
        """The value in force, where it was set, and what it overrides."""
        description = find(name).description
        first, *rest = settings_of(name)
        return Explanation(name, first.value, first.layer, first.where, tuple(rest), description)

    def __contains__(self, name: object) -> bool:
        return name in _options

    def __repr__(self) -> str:
        return f"<REGISTRY {', '.join(f'{name}={self.get(name)!r}' for name in list(_options))}>"


REGISTRY = Registry()

_BUILT_IN = "built in"


def _build_in(name: str, convert: _conversion.Converter, about: str, default: Any = None) -> None:
    option = _options[name] = Option(name, about, convert)
    set_for_process(name, (*_environment(option), Setting(default, "default", _BUILT_IN)))


def _warn_of_misspelt_variables() -> None:
    # No error, as a library may yet register an option of that name.
    known = [name.upper() for name in _options]
    for name in (key.removeprefix(_PREFIX) for key in os.environ if key.startswith(_PREFIX)):
        if name not in known:
            for near in difflib.get_close_matches(name.upper(), known, n=1, cutoff=0.9):
                message = "%s names no built-in option. Did you mean %s?"
                get_logger("options").warning(message, _PREFIX + name, _PREFIX + near)


_build_in("amp", _conversion.proportion, "The share of a device's memory for temporaries")
_build_in("partialtype", _conversion.one_of(["half", "float"]), "The type of partial sums")
_build_in("serial_factor", _conversion.count, "The number of chunks")
_build_in(
    "serial_mode",
    _conversion.one_of(["none", "input_channels", "reducing_dim", "output_channels"]),
    "The dimension to cut into chunks",
)
_build_in("memory_budget", _conversion.size, "The bytes that an operation may use for temporaries")
_build_in("logger", _conversion.of_type(logging.Logger), "Where scopes log", get_logger("options"))
_warn_of_misspelt_variables()
