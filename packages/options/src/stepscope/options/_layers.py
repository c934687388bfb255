"""The layers beneath and within scopes, and what they add up to."""

import sys
from typing import Any

from stepscope.core.plugin import provide_context
from stepscope.options._explanation import Setting
from stepscope.options._stack import get_top, owners, pop, push

# What holds outside scopes: each option's settings, strongest first, and for speed their outcome.
process_settings: dict[str, tuple[Setting, ...]] = {}
process_values: dict[str, Any] = {}
_process_overrides: dict[str, Any] = {}


def set_for_process(name: str, settings: tuple[Setting, ...]) -> None:
    process_settings[name] = settings
    process_values[name] = settings[0].value
    if len(settings) > 1:
        _process_overrides[name] = settings[0].value
    else:
        _process_overrides.pop(name, None)


def caller() -> tuple[str, int]:
    """The path and line of the call to the function that calls this one."""
    frame = sys._getframe(2)
    return frame.f_code.co_filename, frame.f_lineno


def place(where: tuple[str, int] | None) -> str:
    return "compiled code" if where is None else f"{where[0]}:{where[1]}"


class Layer:
    """Values that one line of code set."""

    __slots__ = ("_values", "_where")
    _values: dict[str, Any]
    _where: tuple[str, int] | None


class _OwnValue:
    """Not a property, which would stop a subclass from having an attribute of the same name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, layer: Layer | None, kind: type | None = None) -> Any:
        return self if layer is None else layer._values.get(self._name)


def add_attribute(name: str) -> None:
    """Let each scope give its own value of the option `name` as an attribute."""
    if not name.startswith("_"):
        setattr(Layer, name, _OwnValue(name))


def settings_of(name: str) -> tuple[Setting, ...]:
    """Every setting of `name` that is in force here, strongest first."""
    found: list[Setting] = []
    for owner in owners():
        if name in owner._values:
            if isinstance(owner, Snapshot):
                return (*found, *owner.settings[name])
            if isinstance(owner, Layer):
                found.append(Setting(owner._values[name], "scope", place(owner._where)))
    return (*found, *process_settings.get(name, ()))


class Snapshot:
    """Every option as it stood at one moment. While entered, it hides all layers beneath it."""

    def __init__(self, settings: dict[str, tuple[Setting, ...]]) -> None:
        self.settings = settings
        self._values = {name: found[0].value for name, found in settings.items()}

    @classmethod
    def take(cls) -> "Snapshot":
        return cls({name: settings_of(name) for name in process_values | get_top()[0]})

    def without_defaults(self) -> "Snapshot":
        kept = {
            name: tuple(setting for setting in found if setting.layer != "default")
            for name, found in self.settings.items()
        }
        return Snapshot({name: found for name, found in kept.items() if found})

    def __enter__(self) -> None:
        push(self)

    def __exit__(self, *exception: object) -> None:
        pop(self)

    def __reduce__(self) -> tuple[object, ...]:
        # Defaults stay behind: the other process has its own, and they may not pickle.
        return _arrive, (self.without_defaults().settings,)


def _arrive(sent: dict[str, tuple[Setting, ...]]) -> Snapshot:
    defaults = {name: found[-1:] for name, found in dict(process_settings).items()}
    return Snapshot(defaults | {name: sent[name] + defaults.get(name, ()) for name in sent})


def overrides() -> dict[str, Any] | None:
    """The options that are set above their defaults here, or None."""
    if not get_top()[0]:
        return dict(_process_overrides) or None
    values = dict(_process_overrides)
    for owner in reversed(list(owners())):
        values |= owner._values
        if isinstance(owner, Snapshot):
            for name, found in owner.settings.items():
                if found[0].layer == "default":
                    del values[name]
    return values or None


provide_context("options", overrides)
