"""Wrappers shaped like the frameworks', so that every Sphinx of the matrix meets them."""

import re

import pytest
import sphinx
import sphinx.ext.autosummary
import sphinx.ext.autosummary.generate
import sphinx.ext.coverage
from sphinx.errors import ConfigError, ExtensionError

LIBRARY = '''
    class Kernel:
        """About the wrapper's class."""
        def __init__(self, fn): self.fn = fn
        def __call__(self, *args, **kwargs): return "launched"

    class Tuned(Kernel):
        def __get__(self, instance, owner): return self

    class Boxed:
        def __init__(self, fn): self.box = [fn]

    class Proxy:
        def __call__(self): ...
        def __getattr__(self, name):
            if name.startswith("__") and name != "__wrapped__":
                raise AttributeError(name)
            return Proxy()

    def elsewhere(a, b):
        """Defined elsewhere."""

    @Kernel
    def imported(a):
        """Not a member of the module that imports it."""

    @Kernel
    def adopted(a):
        """Says that it is."""

    adopted.__module__ = "kernels"
'''
KERNELS = '''
    import functools
    from lib import Boxed, Kernel, Proxy, Tuned, adopted, elsewhere, imported

    SIZE = 128

    @Tuned
    @Kernel
    def stacked(x: int, block=SIZE):
        """Stacked summary.

        Args:
            x: The input.
        """

    @Boxed
    def boxed(y):
        """Boxed summary."""

    @functools.lru_cache
    def cached(n):
        """Cached summary."""

    @Kernel
    async def waits(n):
        """Waits summary."""

    def _slow(a, b=1):
        """Slow summary."""

    @Kernel
    def bare(z): ...

    fast = Kernel(_slow)
    fixed = functools.partial(Kernel(_slow), 1, b=2)
    borrowed = Kernel(elsewhere)
    rewritten = Kernel(_slow)
    rewritten.__doc__ = "Written on the wrapper."

    #: Not a function.
    proxy = Proxy()

    class Block:
        """A block."""

        @Tuned
        def load(self, mask=None):
            """Load summary."""

        @staticmethod
        @Kernel
        def make(size):
            """Make summary."""

        @classmethod
        @Kernel
        def of(cls, size):
            """Of summary."""
'''
RULES = """
    import lib
    stepscope_wrappers = {"lib.Kernel": "fn", lib.Boxed: lambda boxed: boxed.box[0]}
"""
AUTOMODULE = "API\n===\n\n.. automodule:: kernels\n   :members:\n"
EXPECTED = {
    "kernels.stacked": "kernels.stacked(x: int, block=128)",
    "kernels.adopted": "kernels.adopted(a)",
    "kernels.boxed": "kernels.boxed(y)",
    "kernels.cached": "kernels.cached(n)",
    "kernels.waits": "async kernels.waits(n)",
    "kernels.fast": "kernels.fast(a, b=1)",
    "kernels.fixed": "kernels.fixed(*, b=2)",
    "kernels.borrowed": "kernels.borrowed(a, b)",
    "kernels.rewritten": "kernels.rewritten(a, b=1)",
    "kernels.Block": "class kernels.Block",
    "kernels.Block.load": "load(mask=None)",
    "kernels.Block.make": "static make(size)",
    "kernels.Block.of": "classmethod of(size)",
}


def kernels(project, *extensions, index=AUTOMODULE, code="", **settings):
    project.write({"lib.py": LIBRARY, "kernels.py": KERNELS, "docs/index.rst": index})
    return project.configure("stepscope.docs.jit", *extensions, code=RULES + code, **settings)


@pytest.fixture(scope="module")
def site(new_project):
    return kernels(new_project(), "sphinx.ext.napoleon", "sphinx.ext.viewcode").build()


def test_wrappers_have_the_kind_and_signature_of_their_functions(site):
    signatures = site.signatures()
    del signatures["kernels.proxy"]
    assert signatures == EXPECTED
    roles = site.inventory()
    assert roles["kernels.stacked"] == roles["kernels.fixed"] == "py:function"
    assert roles["kernels.Block.load"] == "py:method"
    assert roles["kernels.proxy"] == "py:data"
    assert site.warnings == ""


def test_docstrings_come_from_the_function_unless_the_wrapper_was_given_one(site):
    def description(name):
        return " ".join(site.page().find(id=f"kernels.{name}").find_next("dd").text.split())

    assert description("stacked") == "Stacked summary. Parameters: x – The input."
    assert description("fixed") == "Slow summary."
    assert description("rewritten") == "Written on the wrapper."


@pytest.mark.parametrize(
    ("name", "line"),
    [("stacked", "def stacked"), ("Block.load", "def load"), ("fast", "def _slow")],
)
def test_viewcode_leads_to_the_function(site, name, line):
    link = site.page().find(id=f"kernels.{name}").select_one("a:has(.viewcode-link)")
    assert link["href"] == f"_modules/kernels.html#{name}"
    assert line in site.page("_modules/kernels").find(id=name).text


@pytest.mark.skipif(sphinx.version_info < (9,), reason="before Sphinx 9 there is no other autodoc")
def test_the_class_based_autodoc_of_sphinx_9_works_too(project):
    built = kernels(project, autodoc_use_legacy_class_based=True).build()
    assert EXPECTED.items() <= built.signatures().items()


def test_autosummary_lists_and_generates_functions_with_parallel_readers(project):
    names = ["stacked", "boxed", "fast", "fixed", "Block", "Block.load"]
    index = "API\n===\n\n.. autosummary::\n   :toctree: api\n\n   kernels\n"
    index += "".join(f"   kernels.{name}\n" for name in names)
    built = kernels(project, "sphinx.ext.autosummary", "sphinx.ext.viewcode", index=index).build(
        jobs=2
    )

    rows = [" ".join(row.text.split()) for row in built.page().select("table tr")]
    assert "kernels.stacked(x[, block]) Stacked summary." in rows
    assert "kernels.Block.load([mask]) Load summary." in rows
    assert built.signatures("api/kernels.boxed") == {"kernels.boxed": "kernels.boxed(y)"}
    assert built.inventory()["kernels.Block.load"] == "py:method"
    listing = (project.docs / "api/kernels.rst").read_text().split("Functions")[1]
    assert {"stacked", "boxed", "fixed", "borrowed"} <= set(listing.split("Classes")[0].split())
    methods = (project.docs / "api/kernels.Block.rst").read_text()
    assert "~Block.load" in methods
    assert "Attributes" not in methods
    assert built.warnings == ""


def test_coverage_counts_kernels(project):
    index = ".. automodule:: kernels\n.. autofunction:: stacked\n.. autoclass:: Block\n"
    report = (
        kernels(project, "sphinx.ext.coverage", index=index).build("coverage").text("python.txt")
    )
    assert set(re.findall(r"[*-] (\w+)$", report, re.MULTILINE)) == {
        *("bare", "boxed", "borrowed", "cached", "fast", "fixed", "rewritten", "waits"),
        *("adopted", "load", "make", "of"),
    }


def test_doctests_call_the_real_wrappers_which_autodoc_left_unmarked(project):
    index = """
        .. automodule:: kernels
           :members:

        >>> import kernels
        >>> kernels.stacked(1), kernels.Block.load(1), vars(kernels.stacked.fn.fn)
        ('launched', 'launched', {})
    """
    kernels(project, "sphinx.ext.doctest", index=index, autodoc_preserve_defaults=True)
    assert re.search(r"2 tests\s+0 failures", project.build("doctest").text("output.txt"))
    assert "stacked(x: int, block=SIZE)" in project.build("text").text()


@pytest.mark.parametrize("event", [None, "doctree-read", "build-finished"])
def test_sphinx_is_left_as_it_was_found_even_if_the_build_fails(project, event):
    def patched():
        summary = sphinx.ext.autosummary
        return summary._import_by_name, summary.generate.safe_getattr, sphinx.ext.coverage.inspect

    before = patched()
    code = f"    def setup(app): app.connect({event!r}, lambda *_: 1 / 0)" if event else ""
    kernels(project, "sphinx.ext.autosummary", "sphinx.ext.coverage", code=code)
    if event:
        with pytest.raises(ExtensionError):
            project.build("text")
    else:
        project.build("text")
    assert patched() == before
    assert sphinx.ext.autosummary._import_by_name.__module__ == "sphinx.ext.autosummary"


def test_a_sphinx_that_has_moved_on_is_reported(project, monkeypatch):
    monkeypatch.setattr(sphinx.ext.autosummary.generate, "_get_module_members", lambda *a, **k: {})
    built = kernels(project, "sphinx.ext.autosummary").build("text")
    assert built.warnings.count("_get_module_members no longer uses safe_getattr") == 1
    assert "stacked(x: int, block=128)" in built.text()


def test_kernels_under_mocked_decorators_give_a_warning(project):
    source = '''
        import gpulang
        from gpulang import imported

        @gpulang.jit
        def single(x):
            """Single."""

        @gpulang.autotune(configs=[], key=["n"])
        @gpulang.jit
        def stacked(x, n):
            """Stacked."""

        @(lambda function: gpulang.jit(fn=function))
        def gone(x):
            """Gone."""
    '''
    project.write({"kernels.py": source, "docs/index.rst": AUTOMODULE})
    built = project.configure("stepscope.docs.jit", autodoc_mock_imports=["gpulang"]).build()
    assert re.findall(r"the kernel (\S+) is lost", built.warnings) == [
        "kernels.gone",
        "kernels.stacked",
    ]
    assert list(built.signatures().values()) == ["kernels.single(x)", "kernels.stacked(x, n)"]


def test_a_rule_that_does_not_fit_gives_a_warning(project):
    kernels(project, code="    stepscope_wrappers = {'lib.Boxed': 'function'}")
    assert "cannot find the function inside a lib.Boxed" in project.build("text").warnings


@pytest.mark.parametrize("rules", [["lib.Kernel"], {"Kernel": "fn"}, {"lib.Kernel": 3}])
def test_a_malformed_rule_is_refused(project, rules):
    project.configure("stepscope.docs.jit", stepscope_wrappers=rules)
    with pytest.raises(ConfigError, match="stepscope_wrappers"):
        project.build()
