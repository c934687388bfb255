"""The extension as a whole, through the real command line."""

import subprocess
import sys

import pytest

from stepscope.docs._extension import PARTS

SOURCE = '''
    import functools

    @functools.lru_cache
    def add(x, _builder=None):
        """Adds. See :mlir:op:`toy.add`."""
'''
FILES = {
    "ops.py": SOURCE,
    "gen/Ops.md": "### `toy.add` (toy::AddOp)\n",
    "docs/index.rst": "API\n===\n\n.. autofunction:: ops.add\n.. toctree::\n\n   dialects/index\n",
}


@pytest.fixture(scope="module")
def demo(new_project):
    project = new_project().write(FILES)
    repository = "https://github.com/team/demo"
    project.configure(
        "stepscope.docs", stepscope_mlir_sources=["../gen"], stepscope_repository=repository
    )
    project.commit()
    return project


@pytest.mark.needs("git")
def test_it_builds_from_any_folder_and_imports_no_framework(demo, tmp_path):
    script = """if True:
        import sys
        from sphinx.cmd.build import main
        status = main(sys.argv[1:])
        imported = {"torch", "triton", "numba", "jax", "numpy"} & set(sys.modules)
        sys.exit(str(imported) if imported else status)
    """
    command = [sys.executable, "-c", script, "-qW", "-j2", demo.docs, "out"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert "/ops.py#L3-L5" in (tmp_path / "out/index.html").read_text(encoding="utf-8")


@pytest.mark.needs("git")
@pytest.mark.parametrize(
    ("builder", "file"),
    [
        ("latex", "demo.tex"),
        ("man", "demo.1"),
        ("texinfo", "demo.texi"),
        ("text", "index.txt"),
        ("singlehtml", "index.html"),
    ],
)
def test_every_builder_writes_it(demo, builder, file):
    built = demo.build(builder)
    assert built.warnings == ""
    assert "toy.add" in built.text(file)
    assert "_builder" not in built.text(file)


@pytest.mark.parametrize("part", PARTS)
def test_each_part_loads_alone(project, part):
    project.write({"docs/index.rst": ".. py:function:: add(x)\n"})
    built = project.configure(f"stepscope.docs.{part}").build("text")
    assert (built.warnings, built.text().strip()) == ("", "add(x)")


def test_it_loads_autosummary(project):
    index = ".. autosummary::\n   :toctree: api\n\n   ops.add\n"
    project.write({"ops.py": SOURCE.replace(":mlir:op:", ""), "docs/index.rst": index})
    built = project.configure("stepscope.docs").build()
    assert built.warnings == ""
    assert built.signatures("api/ops.add") == {"ops.add": "ops.add(x)"}


def test_autosummary_does_not_warn_a_project_that_has_only_markdown(project):
    project.write({"docs/index.md": "# Title\n"})
    project.configure("stepscope.docs", "myst_parser", source_suffix={".md": "markdown"})
    assert project.build().warnings == ""
