"""The setting `stepscope_wrappers`, as an extension that the parts which need it can share."""

from weakref import WeakKeyDictionary

from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.errors import ConfigError
from sphinx.util.typing import ExtensionMetadata

from stepscope.docs._extension import metadata
from stepscope.docs._layers import Peeler, dotted_name

_peelers: WeakKeyDictionary[Sphinx, Peeler] = WeakKeyDictionary()


def peeler_of(app: Sphinx) -> Peeler:
    """The peeler that follows this project's rules."""
    return _peelers[app]


def _read_rules(app: Sphinx, config: Config) -> None:
    rules = config.stepscope_wrappers
    if not isinstance(rules, dict):
        raise ConfigError(f'stepscope_wrappers must be like {{"mylib.Kernel": "fn"}}: {rules!r}')
    _peelers[app] = Peeler(rules)
    # Sphinx pickles its settings, and warns of any class or function in them.
    config.stepscope_wrappers = {_describe(kind): _describe(rule) for kind, rule in rules.items()}


def _describe(value: object) -> str:
    if isinstance(value, str):
        return value
    return dotted_name(value if hasattr(value, "__qualname__") else type(value))


def setup(app: Sphinx) -> ExtensionMetadata:
    app.add_config_value("stepscope_wrappers", {}, "env")
    app.connect("config-inited", _read_rules, priority=400)
    return metadata()
