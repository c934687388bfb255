import pytest
from sphinx.errors import ConfigError

from stepscope.docs._signature_text import without

HIDDEN = {"_builder", "_semantic"}
SOURCE = '''
    from typing import overload

    LIMIT = 7

    def sphinx_style(x: int, _builder: object = None, graph_builder: str = "g", limit=LIMIT):
        """Sphinx style.

        :param x: Kept.
        :param _builder: SECRET.
        :type _builder: SECRET
        :param object _semantic: SECRET.
        :param graph_builder: Kept too.
        """

    def google_style(x, *, _semantic=None, _generator=None):
        """Google style.

        Args:
            x: Kept.
            _semantic (object): SECRET.
                SECRET again.

        Keyword Args:
            _generator: SECRET.
        """

    def numpy_style(_builder, y=2):
        """NumPy style.

        Parameters
        ----------
        _builder : object
            SECRET.
        """

    @overload
    def overloaded(x: int, _builder: int = 0) -> int: ...
    @overload
    def overloaded(x: str, *, _builder: int = 0) -> str: ...
    def overloaded(x, _builder=0):
        """Overloaded."""

    class Tensor:
        """A tensor."""

        def __init__(self, shape, _semantic=None): ...

        def cast(self, _builder=None, dtype="f32"):
            """Cast."""
'''


@pytest.mark.parametrize(
    ("signature", "expected"),
    [
        ("(_builder)", "()"),
        (
            "(a, _builder=None, b=2, graph_builder=3, _builder2=4)",
            "(a, b=2, graph_builder=3, _builder2=4)",
        ),
        ("(a='x, _builder=1', _builder=(1, 2))", "(a='x, _builder=1')"),
        ("(_builder: dict[str, int] = {'a': 1, 'b': 2}, c=1)", "(c=1)"),
        (
            "(_builder=<Mode.A|B: 1, 2>, c=<function <lambda>>, _semantic=1)",
            "(c=<function <lambda>>)",
        ),
        (
            "(key=lambda a, _builder: a < 1, _semantic=1 <<2, z=1)",
            "(key=lambda a, _builder: a < 1, z=1)",
        ),
        ("(a, *, _builder=None)", "(a)"),
        ("(a, *, _builder=None, **options)", "(a, **options)"),
        ("(a, *, _builder=None, b)", "(a, *, b)"),
        ("(_builder, /, a)", "(a)"),
        ("(a, _builder, /, *rest, _semantic)", "(a, /, *rest)"),
    ],
)
def test_exactly_the_named_parameters_leave_a_signature(signature, expected):
    assert without(signature, HIDDEN) == expected


def build(project, index=".. automodule:: ops\n   :members:\n", **settings):
    project.write({"ops.py": SOURCE, "docs/index.rst": index})
    parts = "stepscope.docs.hidden_parameters", "sphinx.ext.napoleon", "sphinx.ext.autosummary"
    built = project.configure(*parts, **settings).build("text")
    assert built.warnings == ""
    return built.text()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"autodoc_typehints": "description"},
        {"autodoc_preserve_defaults": True},
        {"napoleon_use_param": False, "napoleon_use_keyword": False},
    ],
    ids=lambda settings: "-".join(settings) or "defaults",
)
def test_no_trace_is_left_in_signatures_or_parameter_lists(project, settings):
    text = build(project, **settings)
    for trace in ["SECRET", "_semantic", "_generator", "Keyword Arguments"]:
        assert trace not in text
    assert "_builder" not in text.replace("graph_builder", "")
    assert text.count("Kept") == 3
    for signature in ["google_style(x)", "numpy_style(y=2)", "cast(dtype='f32')", "Tensor(shape)"]:
        assert signature in text.replace('"', "'")
    assert ("limit=LIMIT" if "autodoc_preserve_defaults" in settings else "limit=7") in text


def test_autosummary_listings_hide_them(project):
    build(project, ".. autosummary::\n\n   ops.numpy_style\n   ops.google_style\n")
    cells = project.build().page().select("td:first-child")
    assert [cell.text for cell in cells] == ["ops.numpy_style([y])", "ops.google_style(x)"]


def test_the_setting_replaces_the_default_names(project):
    text = build(project, stepscope_hidden_parameters=["y"])
    assert "numpy_style(_builder)" in text


def test_one_string_is_refused_since_it_would_mean_its_letters(project):
    with pytest.raises(ConfigError, match="must be a list of names"):
        build(project, stepscope_hidden_parameters="_builder")
