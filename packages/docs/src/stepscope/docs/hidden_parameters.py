"""Removes the parameters that a compiler fills in from signatures and parameter lists."""

from collections.abc import Collection

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.errors import ConfigError
from sphinx.locale import _
from sphinx.util.typing import ExtensionMetadata

from stepscope.docs import _extension, _signature_text

__all__ = ["setup"]

_PARAMETER_FIELDS = frozenset(
    {"param", "parameter", "arg", "argument", "keyword", "kwarg", "kwparam"}
    | {"type", "paramtype", "kwtype"}
)
# What napoleon writes when `napoleon_use_param` or `napoleon_use_keyword` is off.
_LIST_FIELDS = (_("Parameters"), _("Other Parameters"), _("Keyword Arguments"))


def setup(app: Sphinx) -> ExtensionMetadata:
    """Load this part alone, with autodoc."""
    app.setup_extension("sphinx.ext.autodoc")
    default = ["_builder", "_semantic", "_generator"]
    app.add_config_value(
        "stepscope_hidden_parameters", default, "env", (list, tuple, set, frozenset)
    )
    app.connect("config-inited", _check)
    # Both come late: after defaults are preserved, and after type hints join the description.
    app.connect("autodoc-process-signature", _hide_in_text, priority=900)
    app.connect("object-description-transform", _hide_in_description, priority=900)
    return _extension.metadata()


def _check(app: Sphinx, config: Config) -> None:
    names = config.stepscope_hidden_parameters
    listed = isinstance(names, list | tuple | set | frozenset)
    if not listed or not all(isinstance(name, str) and name.isidentifier() for name in names):
        raise ConfigError(
            f'stepscope_hidden_parameters must be a list of names, like ["_builder"]: {names!r}'
        )


def _hide_in_text(
    app: Sphinx,
    kind: str,
    name: str,
    documented: object,
    options: object,
    signature: str | None,
    returns: str | None,
) -> tuple[str, str | None] | None:
    """For autosummary, which shortens the text of a signature and never makes nodes of it."""
    hidden = app.config.stepscope_hidden_parameters
    if signature and signature[0] + signature[-1] == "()" and _mentions(signature, hidden):
        return _signature_text.without(signature, hidden), returns
    return None


def _hide_in_description(app: Sphinx, domain: str, kind: str, content: nodes.Element) -> None:
    if domain != "py":
        return
    hidden = app.config.stepscope_hidden_parameters
    for signature in content.parent.children:  # Overloads do not pass through `_hide_in_text`.
        if not isinstance(signature, addnodes.desc_signature):
            continue
        if _mentions(signature.rawsource, hidden):
            _hide_in_signature(signature, hidden)
    for fields in [child for child in content.children if isinstance(child, nodes.field_list)]:
        _hide_in_fields(fields, hidden)


def _mentions(text: str, hidden: Collection[str]) -> bool:
    return any(name in text for name in hidden)


def _hide_in_signature(signature: nodes.Element, hidden: Collection[str]) -> None:
    parameters = list(signature.findall(addnodes.desc_parameter))
    kept = _signature_text.survivors([parameter.astext() for parameter in parameters], hidden)
    for index, parameter in enumerate(parameters):
        if index not in kept:
            _remove(parameter, addnodes.desc_optional)


def _hide_in_fields(fields: nodes.field_list, hidden: Collection[str]) -> None:
    for field in [child for child in fields.children if isinstance(child, nodes.field)]:
        label = field[0].astext()
        kind, *words = label.split() or [""]
        if kind in _PARAMETER_FIELDS and words and words[-1].lstrip("*") in hidden:
            _remove(field, nodes.field_list)
        elif label in _LIST_FIELDS:
            for entry in _entries(field):
                name = entry.next_node(nodes.strong)
                if name and name.astext() in hidden and entry.astext().startswith(name.astext()):
                    _remove(entry, nodes.bullet_list, nodes.field_body)
            if len(field) == 1:
                _remove(field, nodes.field_list)


def _entries(field: nodes.field) -> list[nodes.Node]:
    """Napoleon makes a list only of two or more parameters."""
    body = field[1]
    first = body.children[0] if body.children else None
    return list(first.children) if isinstance(first, nodes.bullet_list) else [body]


def _remove(node: nodes.Node, *containers: type[nodes.Element]) -> None:
    """Remove `node`, and those of the given kinds of container that it leaves empty."""
    parent = node.parent
    parent.remove(node)
    if isinstance(parent, containers) and not parent.children:
        _remove(parent, *containers)
