"""The umbrella's names, and the install commands that the project tells people to run."""

import ast
import importlib
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import stepscope

ROOT = Path(__file__).parents[1]
NAMES = {
    "core": ["configure_logging", "get_logger", "read", "record"],
    "docs": [],
    "options": ["OptionsScope", "REGISTRY"],
    "profiling": ["annotate", "counter", "mark"],
    "progress": ["ProgressBar", "bar"],
    "runs": ["monitor", "step"],
    "tracker": ["draw_model", "track", "view_tracker"],
}
EVERYDAY = sorted(name for names in NAMES.values() for name in names)


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)


def test_it_offers_every_package_and_exactly_the_everyday_names():
    assert set(NAMES) == {file.parent.name for file in ROOT.glob("packages/*/pyproject.toml")}
    assert sorted(stepscope.__all__) == EVERYDAY
    assert dir(stepscope) == sorted([*EVERYDAY, *NAMES])


@pytest.mark.parametrize("package", NAMES)
def test_each_name_is_its_packages_own(package):
    module = importlib.import_module(f"stepscope.{package}")
    assert getattr(stepscope, package) is module
    for name in NAMES[package]:
        assert getattr(stepscope, name) is getattr(module, name)


def test_type_checkers_are_shown_the_same_names():
    tree = ast.parse(Path(stepscope.__file__).read_text(encoding="utf-8"))
    (checking,) = (node for node in tree.body if isinstance(node, ast.If))
    shown = {f"{line.module}.{alias.name}" for line in checking.body for alias in line.names}
    everyday = {f"stepscope.{package}.{name}" for package in NAMES for name in NAMES[package]}
    assert shown == everyday | {f"stepscope.{package}" for package in NAMES}


def test_a_package_is_imported_only_when_it_is_used():
    done = python("""if True:
        import sys, stepscope
        def loaded():
            return sorted({name.split(".")[1] for name in sys.modules if "stepscope." in name})
        print(loaded())
        stepscope.OptionsScope
        print(loaded())
    """)
    assert done.stdout.splitlines() == ["[]", "['core', 'options']"], done.stderr


def test_no_everyday_name_imports_a_framework():
    done = python("import sys; from stepscope import *; print(*sys.modules)")
    assert "stepscope.tracker" in done.stdout.split(), done.stderr
    assert not {"torch", "ignite", "numpy", "sphinx"} & set(done.stdout.split())


def test_a_misspelt_name_is_an_attribute_error():
    with pytest.raises(AttributeError, match="has no attribute 'anotate'"):
        _ = stepscope.anotate


def test_a_missing_package_is_named():
    done = python("import sys, stepscope; sys.modules['stepscope.progress'] = None; stepscope.bar")
    assert "stepscope.bar needs the package stepscope-progress" in done.stderr


def from_an_index(command):
    """The Stepscope packages that `pip install COMMAND` would look for on an index."""
    wanted = set(re.findall(r"""(?:^|[\s"'])(stepscope[\w-]*)(?![\w\[\],-]* ?@)""", command))
    given = set(re.findall(r"packages/([a-z]+)", command))
    for name, extras in re.findall(r"packages/([a-z]+)(?:\[([\w,]+)\])?", command):
        settings = (ROOT / "packages" / name / "pyproject.toml").read_text(encoding="utf-8")
        project = tomllib.loads(settings)["project"]
        needs = list(project["dependencies"])
        for extra in filter(None, extras.split(",")):
            needs += project["optional-dependencies"][extra]
        siblings = set(re.findall(r"stepscope-(\w+)", " ".join(needs)))
        wanted |= {f"stepscope-{sibling}" for sibling in siblings - given}
    return wanted


@pytest.mark.parametrize(
    ("command", "wanted"),
    [
        ('-U "stepscope[ignite]"', {"stepscope"}),
        ("./packages/options", {"stepscope-core"}),
        ("packages/core packages/profiling 'packages/runs[tracker]'", {"stepscope-tracker"}),
        ("./packages/core ./packages/options", set()),
        ('"stepscope[ignite] @ git+https://example.com/stepscope"', set()),
    ],
)
def test_an_install_command_that_would_ask_an_index_is_recognised(command, wanted):
    assert from_an_index(command) == wanted


@pytest.mark.needs("git")
def test_no_documented_command_can_fetch_a_strangers_package():
    search = ["git", "grep", "-Ilz", "--untracked", "pip install", "--", ":!tests", ":!*/tests/*"]
    commands = []
    for name in subprocess.check_output(search, cwd=ROOT, text=True).strip("\0").split("\0"):
        text = (ROOT / name).read_text(encoding="utf-8").replace("\\\n", " ")
        found = re.findall(r"pip install (.*?)(?:`|&&| #|$)", text, flags=re.MULTILINE)
        found += re.findall(r"\| `(\S*\./packages/.*?)`", text)  # A table of what to install.
        commands += [(name, command) for command in found]
    assert commands
    assert [(name, command) for name, command in commands if from_an_index(command)] == []
