"""Each way of installing Stepscope, in fresh environments outside the checkout.

The installers get no index, only a folder of third-party wheels. So a command that would fetch
a stranger's package of our name fails here.
"""

import json
import os
import shutil
import subprocess
import sys
import textwrap
import tomllib
from itertools import chain
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from uv import find_uv_bin

from tools.release.distributions import build

pytestmark = [pytest.mark.full, pytest.mark.needs("git", "cc"), pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[1]
PROJECTS = {
    file.parent.name: tomllib.loads(file.read_text(encoding="utf-8"))
    for file in sorted(ROOT.glob("packages/*/pyproject.toml"))
}
TRAINING = """
from stepscope.runs import step
for _ in range(20):
    with step():
        sum(range(1000))
"""
# What each package does without torch: a script, and something that it prints.
JOBS = {
    "core": (
        """
        from stepscope.core import _native, get_logger, read, record
        with record("out"):
            get_logger("job").warning("the loss jumped")
        print(*(event.message for event in read("out").processes[0].events()))
        """,
        "the loss jumped",
    ),
    "docs": (
        """
        from pathlib import Path
        from sphinx.cmd.build import main
        Path("conf.py").write_text('extensions=["stepscope.docs"]; stepscope_mlir_sources=["gen"]')
        Path("gen").mkdir()
        Path("gen/Ops.md").write_text("### `toy.add` (toy::AddOp)")
        Path("index.rst").write_text(":mlir:op:`toy.add`\\n\\n.. toctree::\\n\\n   dialects/index")
        assert main(["-qn", "-D", "exclude_patterns=site", ".", "site"]) == 0
        print(Path("site/index.html").read_text())
        """,
        'href="dialects/',
    ),
    "options": (
        """
        from stepscope.options import REGISTRY, OptionsScope
        with OptionsScope(serial_factor=6):
            print("factor", REGISTRY.get("serial_factor"))
        """,
        "factor 6",
    ),
    "profiling": (
        """
        from stepscope.core import record
        from stepscope.profiling import _native, annotate, summarize
        with record("out"), annotate("load the batch", color="teal"):
            pass
        print(summarize("out"))
        """,
        "load the batch",
    ),
    "progress": (
        """
        import sys
        from stepscope.progress import bar
        sys.stderr = sys.stdout
        assert sum(bar(range(7), desc="train")) == 21
        """,
        "7/7",
    ),
    "runs": (
        f"""
        import pathlib, subprocess
        from stepscope.runs import _native
        pathlib.Path("train.py").write_text({TRAINING!r})
        subprocess.run(["stepscope", "run", "train.py"], check=True)
        subprocess.run(["stepscope", "report", "--html", "report.html"], check=True)
        subprocess.run(["stepscope", "report", "--json"], check=True)
        """,
        '"steps": 20',
    ),
    "tracker": (
        """
        from stepscope.tracker import Tracker, Variable, view_tracker
        clean = Variable("clean", Tracker([Variable("raw", Tracker())], "drop blanks"))
        print(view_tracker([clean], "graph", "dot").read_text())
        """,
        "drop blanks",
    ),
}


class Environment:
    """A new virtual environment, and an empty folder to work in."""

    def __init__(self, folder, wheelhouse=None, *, pip=True):
        self.python, self.folder = folder / "venv" / "bin" / "python", folder / "work"
        self.folder.mkdir()
        self.variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("STEPSCOPE_", "PYTHON", "HATCH_", "VIRTUAL_ENV"))
        }
        self.variables["PATH"] = f"{self.python.parent}{os.pathsep}{os.environ['PATH']}"
        if wheelhouse:
            self.variables.update(PIP_NO_INDEX="1", PIP_FIND_LINKS=str(wheelhouse), PIP_COMPILE="0")
        self.uv_options = ["--python", self.python, "--no-index", "--find-links", wheelhouse]
        self.run(sys.executable, "-m", "venv", *([] if pip else ["--without-pip"]), folder / "venv")

    def run(self, *command, status=0, cwd=None, **variables):
        done = subprocess.run(
            command,
            cwd=cwd or self.folder,
            env=self.variables | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    def pip(self, *arguments, **options):
        return self.run(self.python, "-m", "pip", *arguments, **options)

    def uv_install(self, *arguments, **options):
        self.run(find_uv_bin(), "pip", "install", *self.uv_options, *arguments, **options)

    def script(self, code, **options):
        return self.run(self.python, "-c", textwrap.dedent(code), **options)

    def members(self):
        (namespace,) = self.python.parents[1].glob("lib/*/site-packages/stepscope")
        return {marker.parent.name for marker in namespace.glob("*/py.typed")}

    def does_the_job_of(self, member):
        code, expected = JOBS[member]
        (self.folder / member).mkdir()
        assert expected in self.script(code, cwd=self.folder / member)

    def watch_a_run(self):
        """What `stepscope run` says of a short loop, once its recording is seen to be whole."""
        (self.folder / "train.py").write_text("import stepscope" + TRAINING)
        summary = self.run("stepscope", "run", "train.py")
        assert json.loads(self.run("stepscope", "report", "--json"))["steps"] == 20
        return summary


def with_siblings(member):
    """The package, and those that it declares."""
    needs = (Requirement(need).name for need in PROJECTS[member]["project"]["dependencies"])
    siblings = [name.removeprefix("stepscope-") for name in needs if name.startswith("stepscope-")]
    return {member}.union(*map(with_siblings, siblings))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as it stands, committed to a repository elsewhere."""
    copy = tmp_path_factory.mktemp("repository")
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "-m", "Copy"]):
        subprocess.run([*git, *arguments], cwd=copy, check=True, capture_output=True)
    return copy


@pytest.fixture
def clone(repository, tmp_path):
    """A clone in which nothing has been built. Its path has a space, as users' paths do."""
    subprocess.run(["git", "clone", "--quiet", repository, tmp_path / "my clone"], check=True)
    return tmp_path / "my clone"


@pytest.fixture(scope="module")
def wheelhouse(tmp_path_factory):
    """Every third-party wheel that building and installing need."""
    needs = [*PROJECTS["tracker"]["project"]["optional-dependencies"]["bundled"], "editables"]
    for settings in PROJECTS.values():
        needs += chain(settings["build-system"]["requires"], settings["project"]["dependencies"])
    helper = Environment(tmp_path_factory.mktemp("wheelhouse"))
    helper.pip("wheel", *{need for need in needs if not need.startswith("stepscope")})
    return helper.folder


@pytest.fixture(scope="module")
def wheels(repository, tmp_path_factory):
    """Each package's wheel: those of the release under test, or else new ones."""
    names = [*PROJECTS, "toolkit"]
    folder = Path(os.environ.get("STEPSCOPE_WHEELS") or tmp_path_factory.mktemp("dist"))
    for name in names:
        if not (folder / name).exists():
            build(repository, name, folder / name)
    return {name: next(folder.glob(f"{name}/*.whl")) for name in names}


@pytest.fixture
def fresh(tmp_path, wheelhouse):
    return Environment(tmp_path, wheelhouse)


@pytest.fixture
def from_wheels(tmp_path, wheelhouse, wheels):
    def install(*names):
        environment = Environment(tmp_path, wheelhouse, pip=False)
        environment.uv_install(*(wheels[name] for name in names or wheels))
        return environment

    return install


@pytest.mark.parametrize("member", PROJECTS)
def test_one_package_from_wheels(member, from_wheels):
    environment = from_wheels(*with_siblings(member))
    assert environment.members() == with_siblings(member)
    environment.does_the_job_of(member)


@pytest.mark.parametrize("member", PROJECTS)
@pytest.mark.parametrize(
    "source", ["./packages/{name}", "git+{url}#subdirectory=packages/{name}"], ids=["paths", "git"]
)
def test_one_package_from_source(member, source, fresh, repository, clone):
    sources = [source.format(name=name, url=repository.as_uri()) for name in with_siblings(member)]
    fresh.pip("install", *sources, cwd=clone)
    assert fresh.members() == with_siblings(member)
    fresh.does_the_job_of(member)


def test_a_missing_tracker_is_named(from_wheels):
    environment = from_wheels(*with_siblings("runs"))
    (environment.folder / "train.py").write_text(TRAINING)
    said = environment.run("stepscope", "run", "--find-nan", "train.py", status=2)
    assert "install packages/tracker" in said
    assert "Traceback" not in said


def test_a_missing_graphviz_is_named(from_wheels):
    environment = from_wheels(*with_siblings("tracker"))
    code = JOBS["tracker"][0].replace('"dot"', '"svg"')
    assert "pip install 'pygraphviz" in environment.script(code, status=1, PATH="")


@pytest.mark.parametrize(
    ("member", "code", "missing"),
    [
        ("options", "import stepscope.options.nn", "torch"),
        ("tracker", "from stepscope.tracker import track\nwith track(): pass", "torch"),
        ("progress", "from stepscope.progress import *\nProgressBar().attach(None)", "ignite"),
    ],
    ids=["options", "tracker", "progress"],
)
def test_a_missing_framework_is_named(member, code, missing, from_wheels):
    said = from_wheels(*with_siblings(member)).script(code, status=1)
    assert missing in said.splitlines()[-1].lower()


def assert_whole_and_native(environment):
    assert environment.members() == set(PROJECTS)
    environment.script("from stepscope import *; import stepscope.profiling._native")
    assert "slower" not in environment.watch_a_run()


def test_the_toolkit_from_a_clone_with_an_extra(fresh, clone):
    fresh.pip("install", ".[bundled]", cwd=clone)
    shutil.rmtree(clone)
    assert_whole_and_native(fresh)
    assert "<svg" in fresh.script(JOBS["tracker"][0].replace('"dot"', '"svg"'), PATH="")


@pytest.mark.parametrize("source", ["git+{}", "stepscope @ git+{}"], ids=["bare", "named"])
def test_the_toolkit_from_git(source, fresh, repository):
    fresh.pip(
        "install",
        source.format(f"file://localhost{repository}" if "@" in source else repository.as_uri()),
    )
    assert_whole_and_native(fresh)
    needs = fresh.script("from importlib.metadata import requires; print(requires('stepscope'))")
    assert needs.count(f"{repository}@") == len(PROJECTS), "it points into pip's temporary clone"


@pytest.mark.parametrize("source", [".", "git+{}"], ids=["clone", "git"])
def test_the_toolkit_through_uv(source, tmp_path, wheelhouse, repository, clone):
    environment = Environment(tmp_path, wheelhouse, pip=False)
    environment.uv_install("--no-editable", source.format(repository.as_uri()), cwd=clone)
    assert_whole_and_native(environment)


def test_the_toolkit_from_wheels(fresh, wheels):
    links = [f"--find-links={wheel.parent}" for wheel in wheels.values()]
    fresh.pip("install", *links, wheels["toolkit"])
    fresh.pip("check")
    assert_whole_and_native(fresh)


def test_with_no_compiler_the_toolkit_works_and_says_that_it_is_slower(fresh, clone):
    fresh.pip("install", ".", cwd=clone, CC="no-such-compiler")
    assert "slower pure-Python recorder" in fresh.watch_a_run()


def test_with_no_compiler_a_build_that_must_be_native_fails(fresh, clone):
    variables = {"CC": "no-such-compiler", "STEPSCOPE_REQUIRE_NATIVE": "1"}
    said = fresh.pip("install", "./packages/core", cwd=clone, status=1, **variables)
    assert "no-such-compiler" in said


@pytest.mark.parametrize("leaver", ["tracker", "toolkit"])
def test_uninstalling_one_package_leaves_the_rest_working(leaver, from_wheels):
    environment = from_wheels()
    name = "stepscope" if leaver == "toolkit" else f"stepscope-{leaver}"
    environment.run(find_uv_bin(), "pip", "uninstall", "--python", environment.python, name)
    for member in PROJECTS.keys() - {leaver}:
        environment.does_the_job_of(member)
    if leaver == "tracker":
        said = environment.script("import stepscope; stepscope.track", status=1)
        assert "install packages/tracker" in said


@pytest.mark.parametrize(
    "checker", ["mypy", pytest.param("pyright", marks=pytest.mark.needs("node"))]
)
def test_everyday_names_are_typed_and_typos_are_flagged(checker, from_wheels):
    environment = from_wheels()
    names = environment.script("import stepscope; print(*stepscope.__all__)").split()
    lines = ["import stepscope", *(f"reveal_type(stepscope.{name})" for name in names)]
    mistakes = ["stepscope.anotate", "stepscope.core.raed", "stepscope.get_logger(1)"]
    (environment.folder / "user.py").write_text("\n".join([*lines, *mistakes]))
    python = "--python-executable" if checker == "mypy" else "--pythonpath"
    command = [sys.executable, "-m", checker, python, environment.python, "user.py"]
    said = environment.run(*command, status=1, PYRIGHT_PYTHON_IGNORE_WARNINGS="1").splitlines()

    types = [line.rpartition(" is ")[2] for line in said if "ype is " in line or "Type of" in line]
    assert len(types) == len(names)
    assert not {'"Any"', '"Unknown"'} & set(types)
    flagged = {int(line.split(":")[1]) for line in said if " error: " in line}
    assert flagged == {len(lines) + 1 + index for index in range(len(mistakes))}
