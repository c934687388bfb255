"""The real triton, numba, jax and torch. A failure here may mean that one renamed an attribute."""

import inspect
import pickle
import re

import pytest

HEADER = """
import functools
import jax, numba, torch, triton
import triton.language as tl
from triton.experimental import gluon

autotune = triton.autotune([triton.Config({})], key=[])
heuristics = triton.heuristics({})
"""
PLAIN, TENSORS = "(x, n)", "(x: Tensor, n: int) -> Tensor"
KERNELS = {
    "jit": (["triton.jit"], PLAIN),
    "tuned": (["autotune", "triton.jit"], PLAIN),
    "guessed": (["heuristics", "triton.jit"], PLAIN),
    "stacked": (["autotune", "heuristics", "triton.jit"], PLAIN),
    "constant": (["triton.constexpr_function"], PLAIN),
    "glued": (["autotune", "gluon.jit"], PLAIN),
    "njit": (["numba.njit"], PLAIN),
    "vectorized": (["numba.vectorize"], PLAIN),
    "parallel": (["numba.vectorize(['f8(f8, f8)'], target='parallel')"], PLAIN),
    "generalized": (["numba.guvectorize('(n)->(n)')"], PLAIN),
    "jax_jit": (["functools.partial(jax.jit, static_argnums=1)"], PLAIN),
    "vjp": (["jax.jit", "jax.custom_vjp"], PLAIN),
    "compiled": (["torch.compile"], TENSORS),
    "scripted": (["torch.jit.script"], TENSORS),
    "custom": (["torch.library.custom_op('stepscope_docs::custom', mutates_args=())"], TENSORS),
    "triton_op": (["torch.library.triton_op('stepscope_docs::triton', mutates_args=())"], TENSORS),
    "cached": (["functools.lru_cache", "numba.njit"], PLAIN),
    "partial": (["functools.partial", "triton.jit"], PLAIN),
}
ALL = """
    All
    ===

    .. py:module:: kernels
    .. automodule:: kernels
       :members:
       :no-index:
"""
METHODS = '''
class Tile:
    """A tile."""

    @triton.jit
    def load(self, mask: tl.constexpr):
        """About load."""

    @triton.constexpr_function
    def size(self, axis):
        """About size."""
'''


def definition(name):
    decorators, signature = KERNELS[name]
    head = "".join(f"@{decorator}\n" for decorator in decorators)
    docstring = f'"""About {name}.\n\n    Args:\n        x: The input.\n    """'
    signature = signature.replace("Tensor", "torch.Tensor")
    return f"{head}def {name}{signature}:\n    {docstring}\n    return x\n"


@pytest.fixture(scope="module")
def library(new_project):
    project = new_project()
    listed = "".join(f" kernels.{name}\n" for name in [*KERNELS, "Tile.load", "Tile.size"])
    project.write(
        {
            "kernels.py": "\n".join([HEADER, *map(definition, KERNELS), METHODS]),
            "docs/index.rst": f".. toctree::\n\n all\n.. autosummary::\n :toctree: api\n\n{listed}",
            "docs/all.rst": ALL,
        }
    )
    extensions = [
        f"sphinx.ext.{name}" for name in ["autosummary", "napoleon", "viewcode", "coverage"]
    ]
    project.configure("stepscope.docs", *extensions, stepscope_repository="https://gitlab.com/a/b")
    project.commit()
    return project


@pytest.fixture(scope="module")
def site(library):
    return library.build()


@pytest.mark.needs("git")
@pytest.mark.parametrize("name", KERNELS)
def test_a_kernel_is_documented_as_its_function(library, site, name):
    signature = f"kernels.{name}{KERNELS[name][1]}".replace("->", "→")
    page = site.page(f"api/kernels.{name}")
    assert site.inventory()[f"kernels.{name}"] == "py:function"
    assert list(site.signatures(f"api/kernels.{name}").values()) == [signature]
    assert " ".join(page.dd.text.split()) == f"About {name}. Parameters: x – The input."
    assert f"kernels.{name}(x, n) About {name}." in " ".join(site.page().table.text.split())
    assert signature in site.page("all").text

    links = {link.text: link["href"] for link in page.select("dt a:has(.viewcode-link)")}
    assert links["[source]"] == f"../_modules/kernels.html#{name}"
    first, last = map(int, links["[repository]"].partition("kernels.py#L")[2].split("-"))
    lines = (library.root / "kernels.py").read_text().splitlines(keepends=True)
    assert "".join(lines[first - 1 : last]) == definition(name)


@pytest.mark.needs("git")
def test_triton_methods_are_methods(site):
    assert site.warnings == ""
    assert site.inventory()["kernels.Tile.size"] == "py:method"
    assert site.signatures("api/kernels.Tile.load") == {
        "kernels.Tile.load": "Tile.load(mask: constexpr)"
    }
    assert "size(axis)" in site.page("all").text


@pytest.mark.needs("git")
def test_coverage_counts_every_kernel(library):
    *_, documented = pickle.loads((library.build("coverage").folder / "undoc.pickle").read_bytes())
    assert documented["kernels"] == {f"kernels.{name}" for name in KERNELS}


def test_tritons_own_language_has_no_function_as_data_and_no_hidden_parameter(project):
    import triton.language as tl

    functions = [
        name
        for name in tl.__all__
        if callable(value := getattr(tl, name))
        and (inspect.isfunction(value) or hasattr(value, "fn"))
    ]
    index = ".. automodule:: triton.language\n   :members:\n   :undoc-members:\n"
    built = project.write({"docs/index.rst": index}).configure("stepscope.docs").build()
    roles = built.inventory()
    assert len(functions) > 80
    assert {roles.get(f"triton.language.{name}") for name in functions} == {"py:function"}
    assert roles["triton.language.tensor.softmax"] == "py:method"
    page = built.page()
    assert not re.search(r"\b_(builder|semantic|generator)\b|JITFunction\(", page.text)
    assert "Returns the sum" in page.find(id="triton.language.sum").find_next("dd").text


JITCLASS = '''
from numba import float64
from numba.experimental import jitclass

@jitclass([("mass", float64)])
class Body:
    """A body."""

    def __init__(self, mass, scale=2.0):
        self.mass = mass * scale

    def push(self, force: float) -> float:
        """About push."""

    @property
    def weight(self):
        """About weight."""

    @staticmethod
    def unit(count):
        """About unit."""

class Slow:
    """Compiled by a call."""

    def __init__(self, mass):
        self.mass = mass

    def stop(self, time):
        """About stop."""

Fast = jitclass([("mass", float64)])(Slow)
'''
MEMBERS = {
    "Body": ("class", "class {}.Body(mass, scale=2.0)"),
    "Body.push": ("method", "push(force: float) → float"),
    "Body.weight": ("property", "property weight"),
    "Body.unit": ("method", "static unit(count)"),
    "Fast": ("class", "class {}.Fast(mass)"),
    "Fast.stop": ("method", "stop(time)"),
}


@pytest.mark.needs("git")
@pytest.mark.parametrize(
    ("module", "index"),
    [
        ("bodies", ".. automodule:: bodies\n   :members:\n"),
        ("front", "".join(f".. autoclass:: front.{n}\n   :members:\n" for n in ("Body", "Fast"))),
    ],
)
def test_a_jitclass_keeps_its_methods_signature_and_links(project, module, index):
    index = f".. autosummary::\n\n   {module}.Body\n   {module}.Body.unit\n\n{index}"
    files = {"bodies.py": JITCLASS, "front.py": "from bodies import Body, Fast"}
    project.write(files | {"docs/index.rst": index})
    repository = "https://gitlab.com/a/b"
    project.configure("stepscope.docs", "sphinx.ext.viewcode", stepscope_repository=repository)
    project.commit()
    built = project.build()
    page, roles = built.page(), built.inventory()
    assert built.warnings == ""
    shown = {name.partition(".")[2]: text for name, text in built.signatures().items()}
    assert {name: (roles[f"{module}.{name}"], shown[name]) for name in MEMBERS} == {
        name: (f"py:{role}", text.format(module)) for name, (role, text) in MEMBERS.items()
    }
    assert {name for name in shown if "Slow" not in name} == {*MEMBERS}
    table = " ".join(page.table.text.split())
    assert f"Body(mass[, scale]) A body. {module}.Body.unit(count) About unit." in table
    for name, lines in [("Body", "4-20"), ("Body.push", "11-12"), ("Fast.stop", "28-29")]:
        links = [link["href"] for link in page.find(id=f"{module}.{name}").select("a")]
        assert any(link.endswith(f"bodies.py#L{lines}") for link in links)
        assert "Fast" in name or f"_modules/bodies.html#{name}" in links
