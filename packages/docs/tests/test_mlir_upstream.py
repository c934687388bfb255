"""Real output of mlir-tblgen for upstream dialects, generated here."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

TBLGEN = next((n for n in ["mlir-tblgen-22", "mlir-tblgen-19"] if shutil.which(n)), "mlir-tblgen")
pytestmark = pytest.mark.needs(TBLGEN)

GENERATED = {
    "ArithDialect": ("Dialect/Arith/IR/ArithOps.td", "-gen-dialect-doc", "-dialect=arith"),
    "AsyncDialect": ("Dialect/Async/IR/AsyncOps.td", "-gen-dialect-doc"),
    "AsyncOps": ("Dialect/Async/IR/AsyncOps.td", "-gen-op-doc"),
    "GPUAttributes": ("Dialect/GPU/IR/GPUDeviceMappingAttr.td", "-gen-attrdef-doc"),
    "SCFOps": ("Dialect/SCF/IR/SCFOps.td", "-gen-op-doc"),
    "BuiltinTypes": ("IR/BuiltinTypes.td", "-gen-typedef-doc"),
    "Passes": ("Transforms/Passes.td", "-gen-pass-doc"),
    "ArithPasses": ("Dialect/Arith/Transforms/Passes.td", "-gen-pass-doc"),
}
INDEX = """
    Compiler
    ========

    :mlir:op:`arith.addi` :mlir:op:`async.await` :mlir:type:`!async.token` :mlir:type:`ValueType`
    :mlir:attr:`#gpu.thread` :mlir:pass:`--cse` :mlir:dialect:`the dialect <arith>` :any:`scf.for`

    .. toctree::

       dialects/index
"""


@pytest.fixture(scope="module")
def compiler(new_project):
    project = new_project().write({"docs/index.rst": INDEX})
    include = Path(shutil.which(TBLGEN)).resolve().parents[1] / "include"
    folder = project.root / "build/cmake.linux-x86_64/docs"
    folder.mkdir(parents=True)
    for name, (source, *options) in GENERATED.items():
        command = [TBLGEN, *options, "-I", include, include / "mlir" / source]
        subprocess.run([*command, "-o", folder / f"{name}.md"], check=True)
    sources = ["../build/cmake.*/docs"]
    return project.configure("stepscope.docs.mlir", stepscope_mlir_sources=sources, nitpicky=True)


@pytest.fixture(scope="module")
def site(compiler):
    return compiler.build(jobs=2)


def test_it_builds_without_a_warning_and_then_reads_nothing(compiler, site):
    assert site.warnings == ""
    assert compiler.build().read == []


def test_the_index_groups_and_sorts_the_pages(site):
    groups = site.page("dialects/index").select("section section")
    assert {g["id"]: [a["href"][:-5] for a in g.select("li a")] for g in groups} == {
        "dialects": ["ArithDialect", "AsyncDialect"],
        "operations": ["AsyncOps", "SCFOps"],
        "passes": ["ArithPasses", "Passes"],
        "types-and-attributes": ["BuiltinTypes", "GPUAttributes"],
    }


def test_citations_lead_to_their_sections(site):
    headings = []
    for link in site.page().select("section > p a"):
        page, anchor = link["href"].split(".html#")
        heading = site.page(page).find(id=anchor).find(re.compile(r"h\d")).text
        headings.append(
            (link.text, page.removeprefix("dialects/"), heading.rstrip("¶").split()[0].rstrip(":"))
        )
    assert headings == [
        ("arith.addi", "ArithDialect", "arith.addi"),
        ("async.await", "AsyncDialect", "async.await"),
        ("!async.token", "AsyncDialect", "TokenType"),
        ("ValueType", "AsyncDialect", "ValueType"),
        ("#gpu.thread", "GPUAttributes", "GPUThreadMappingAttr"),
        ("--cse", "Passes", "-cse"),
        ("the dialect", "ArithDialect", "‘arith’"),
        ("scf.for", "SCFOps", "scf.for"),
    ]


def test_every_operation_and_pass_is_in_the_inventory(compiler, site):
    text = "".join(file.read_text() for file in compiler.root.glob("build/*/docs/*.md"))
    written = set(re.findall(r"^### `-?([^`]+)`", text, re.MULTILINE))
    roles = site.inventory()
    assert len(written) > 100
    assert {name for name, role in roles.items() if role in {"mlir:op", "mlir:pass"}} == written
    assert (roles["async.token"], roles["gpu.block"]) == ("mlir:type", "mlir:attr")


def test_pages_have_a_title_contents_and_highlighting(site):
    untitled, dialect = site.page("dialects/SCFOps"), site.page("dialects/ArithDialect")
    assert [title.text.rstrip("¶") for title in untitled.select("section > h1")] == ["SCFOps"]
    assert untitled.select_one("section > h2").text.startswith("scf.condition")
    assert "[TOC]" not in dialect.text
    assert dialect.select_one('.mlir-contents a[href="#op-arith-addi"]').text == "arith.addi"
    assert dialect.select_one(".highlight-mlir .nv").text == "%a"


@pytest.mark.parametrize(
    ("builder", "file"),
    [
        ("text", "dialects/ArithDialect.txt"),
        ("latex", "demo.tex"),
        ("man", "demo.1"),
        ("texinfo", "demo.texi"),
    ],
)
def test_html_tables_reach_the_other_builders(compiler, builder, file):
    built = compiler.build(builder)
    assert built.warnings == ""
    assert "::mlir::arith::FastMathFlagsAttr" in built.text(file)
    assert "<td>" not in built.text(file)
