"""The shape of the workspace: what each package holds, and what it may import."""

import configparser
import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

from tools import native

ROOT = Path(__file__).parents[1]
PACKAGES = sorted(file.parent for file in ROOT.glob("packages/*/pyproject.toml"))
NAMES = {package.name for package in PACKAGES}


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.name)
def test_a_package_is_complete_and_leaves_the_namespace_to_the_umbrella(package):
    assert (package / "LICENSE").read_bytes() == (ROOT / "LICENSE").read_bytes()
    assert (package / "README.md").is_file()
    assert (package / "src" / "stepscope" / package.name / "py.typed").is_file()
    assert not (package / "src" / "stepscope" / "__init__.py").exists()


def test_every_package_is_known_to_uv_mypy_and_import_linter():
    settings = configparser.ConfigParser()
    settings.read([ROOT / ".importlinter", ROOT / "mypy.ini"], encoding="utf-8")
    modules = {f"stepscope.{name}" for name in NAMES}
    assert set(settings["importlinter"]["root_packages"].split()) == modules
    assert set(settings["importlinter:contract:layers"]["layers"].split()) - {"|"} == modules
    assert all(f"packages/{name}/src" in settings["mypy"]["mypy_path"] for name in NAMES)
    uv = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["uv"]
    assert set(uv["sources"]) == {f"stepscope-{name}" for name in NAMES}


@pytest.mark.parametrize("name", sorted(NAMES))
def test_a_package_has_an_install_test_and_a_place_in_the_manual(name):
    def text(path):
        return (ROOT / path).read_text(encoding="utf-8")

    page = "sphinx" if name == "docs" else name
    assert f'\n    "{name}": (' in text("tests/test_install.py")
    assert (ROOT / "docs" / f"{page}.md").is_file()
    assert page in text("docs/index.md").splitlines()
    assert f"(docs/{page}.md)" in text("README.md")
    assert name == "docs" or f"automodule:: stepscope.{name}\n" in text("docs/api.md")


def test_the_native_packages_have_the_same_build_hook():
    """Each needs its own copy, so that its sdist builds alone."""
    core, *others = (
        (folder / "hatch_build.py").read_bytes() for folder in native.native_packages()
    )
    assert set(others) == {core}


@pytest.mark.needs("cc")
def test_an_edited_header_makes_the_extension_stale(tmp_path):
    package = shutil.copytree(ROOT / "packages" / "core", tmp_path / "core")
    library = package / "src" / "stepscope" / "core" / "_native.abi3.so"
    library.touch()
    assert not native.is_stale(package)
    os.utime(package / "native" / "clock.h", (0, library.stat().st_mtime + 1))
    assert native.is_stale(package)


def test_the_umbrella_refuses_a_sibling_that_is_not_in_the_repository(tmp_path):
    hook = runpy.run_path(str(ROOT / "packages" / "toolkit" / "hatch_metadata.py"))
    (tmp_path / "packages" / "runs").mkdir(parents=True)
    (tmp_path / "packages" / "runs" / "pyproject.toml").write_text(
        '[project]\nname = "stepscope-runs"\ndependencies = ["stepscope-croe>=0.1"]'
    )
    with pytest.raises(ValueError, match="stepscope-runs requires stepscope-croe"):
        hook["read_projects"](tmp_path)


@pytest.mark.parametrize(
    ("package", "statement", "broken"),
    [
        ("runs", "import numpy, stepscope.core, stepscope.tracker, stepscope.runs._inner", None),
        ("options", "import stepscope.tracker", "Each package imports only those below it"),
        ("core", "import stepscope.runs", "Each package imports only those below it"),
        ("runs", "from stepscope.core import _inner", "No package imports another's private"),
        ("core", "def later():\n    import numpy", "Core imports only the standard library"),
        ("runs/_analysis", "import numpy, stepscope.runs._schema", None),
        ("runs/_analysis", "import time", "Analysis and the segmenter are pure"),
        (
            "runs/_analysis",
            "from stepscope.core import read",
            "Analysis and the segmenter are pure",
        ),
        ("runs/_analysis", "text = open('x').read()", "Analysis and the segmenter are pure"),
        ("runs/_render", "import stepscope.runs._load", "In runs, data flows one way"),
        ("runs/_capture/adapters", "import sys, torch; sys.modules['jax']", None),
        ("runs/_capture", "def later():\n    import torch", "only adapters and probes reach"),
        ("runs/_capture", "import sys; sys.modules['torch']", "only adapters and probes reach"),
    ],
)
def test_the_import_contracts_catch_what_they_should(package, statement, broken, tmp_path):
    for name in NAMES:
        (tmp_path / "stepscope" / name).mkdir(parents=True)
        (tmp_path / "stepscope" / name / "__init__.py").write_text("import os")
        (tmp_path / "stepscope" / name / "_inner.py").touch()
    for folder in ("_analysis", "_capture", "_capture/adapters", "_load", "_render", "_schema"):
        (tmp_path / "stepscope" / "runs" / folder).mkdir()
        (tmp_path / "stepscope" / "runs" / folder / "__init__.py").touch()
    (tmp_path / "stepscope" / package / "_planted.py").write_text(statement)
    shutil.copy(ROOT / ".importlinter", tmp_path)
    # -S leaves out the editable installs, which would hide the planted packages.
    command = [sys.executable, "-S", Path(sys.executable).with_name("lint-imports")]
    path = os.pathsep.join([str(ROOT), sysconfig.get_path("purelib")])
    variables = os.environ | {"PYTHONPATH": path, "COLUMNS": "200"}
    done = subprocess.run(
        command, cwd=tmp_path, env=variables, capture_output=True, text=True, check=False
    )
    assert done.returncode == (1 if broken else 0), done.stdout + done.stderr
    if broken:
        assert any(broken in line and "BROKEN" in line for line in done.stdout.splitlines())
