"""What is installed and built for a ref, given its files."""

import codecs
import textwrap

import pytest

from stepscope.core import StepscopeError
from stepscope.docs._versions._plan import make_plan

CONFIG = """\
version: 2
build:
  os: ubuntu-24.04
  tools:
    python: 3.10  # Not 3.1.
sphinx:
  configuration: docs/conf.py
  fail_on_warning: true
formats: [pdf]
python:
  install:
    - requirements: ci/pins.txt
    - method: pip
      path: .
      extra_requirements: [site, plots]
"""
EXPECTED = ("docs", "3.10", ["-r ./ci/pins.txt", ".[site,plots]"], [])
PROJECT = """
    [project]
    name = "demo"
    optional-dependencies = {docs = [], fast = []}
    [dependency-groups]
    doc = []
    lint = []
"""


@pytest.fixture
def plan(project):
    """The folder that is built, the Python, each install, and the notes."""

    def plan(files, folder="docs", install=()):
        project.write({f"{folder}/conf.py": "", "ci/pins.txt": ""} | files)
        root, notes = project.root.resolve(), []
        made = make_plan(root, folder, install, notes)
        installs = [" ".join(words).replace(str(root), ".") for words in made.installs]
        python = None if made.python is None else made.python.text()
        return made.source.relative_to(root).as_posix(), python, installs, notes

    return plan


@pytest.mark.parametrize("name", [".readthedocs.yaml", "readthedocs.yml", "docs/.readthedocs.yml"])
def test_the_config_alone_says_what_is_installed_and_in_which_order(plan, name):
    assert plan({name: CONFIG, "docs/requirements.txt": ""}) == EXPECTED


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + CONFIG.replace("\n", "\r\n").encode(),
        CONFIG.encode("utf-16"),
        f"---\n{CONFIG}...\n".encode(),
        CONFIG.replace("[site, plots]", "site, plots").replace("2\n", '"2"\n').encode(),
    ],
)
def test_a_config_as_people_save_it_gives_the_same(plan, project, data):
    project.root.mkdir()
    (project.root / ".readthedocs.yaml").write_bytes(data)
    assert plan({}) == EXPECTED


@pytest.mark.parametrize(
    ("config", "python", "installs"),
    [
        (
            "requirements_file: ci/pins.txt\n"
            "python: {version: 3.6, pip_install: true, extra_requirements: [a]}",
            "3.6",
            ["-r ./ci/pins.txt", ".[a]"],
        ),
        ("python: {version: 3, install: [{path: ci, method: setuptools}]}", None, ["./ci"]),
        ("python: {install: {requirements: ci/pins.txt}}", None, ["-r ./ci/pins.txt"]),
        (
            "python: {install: [{method: uv, command: sync, groups: [lint], extras: all}]}",
            None,
            [".[docs,fast] --group ./pyproject.toml:lint"],
        ),
        ("build: {tools: {python: latest}}", None, [".[docs] --group ./pyproject.toml:doc"]),
        ("# Nothing yet.", None, [".[docs] --group ./pyproject.toml:doc"]),
    ],
)
def test_other_forms_of_config(plan, config, python, installs):
    files = {".readthedocs.yaml": config, "pyproject.toml": PROJECT}
    assert plan(files) == ("docs", python, installs, [])


@pytest.mark.parametrize(
    ("config", "key", "adds_usual"),
    [
        ("conda: {environment: env.yml}", "conda", True),
        ("build: {commands: [make]}", "build.commands", True),
        ("build: {jobs: {post_install: [poetry install]}}", "build.jobs", True),
        ("build: {jobs: {pre_build: [doxygen]}}", "build.jobs", False),
        ("build: {tools: {python: mambaforge-22.9}}", "build.tools.python", False),
        ("build: {tools: {rust: 1.70}}", "build.tools.rust", False),
        ("submodules: {include: all}", "submodules", False),
        ("sphinx: {builder: dirhtml}", "sphinx.builder", False),
        ("pyhton: {version: 3.9}", "pyhton", False),
    ],
)
def test_what_is_not_supported_is_named(plan, config, key, adds_usual):
    config += "\npython: {install: [path: .]}"
    *_, installs, (note,) = plan({".readthedocs.yaml": config, "docs/requirements.txt": ""})
    assert note.startswith(f".readthedocs.yaml: {key} is ")
    assert note.endswith("not supported, and is ignored.")
    assert installs == [".", *["-r ./docs/requirements.txt"] * adds_usual]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("python:\n\tinstall: []", "is not valid YAML: line 2: "),
        ("a: !!python/name:os.system", "is not valid YAML: line 1: could not determine"),
        ("a: \x00", "is not valid YAML: unacceptable character"),
        pytest.param("[" * 5000, "is not valid YAML: it is nested too deeply", id="deep"),
        ("- python", "the file is ['python'], but must be a mapping"),
        ("version: 3", "version is '3', but must be 1 or 2"),
        ("python: 3.9", "python is '3.9', but must be a mapping"),
        ("build: {tools: {python: --help}}", "build.tools.python is '--help', but must be a vers"),
        ("build: {tools: {python: [3.9]}}", "build.tools.python is ['3.9'], but must be one line"),
        ("python: {install: [ci/pins.txt]}", "python.install[0] is 'ci/pins.txt', but must be a"),
        ("python: {install: [requirement: x]}", "python.install[0].requirement is not one of requ"),
        ("python: {install: [method: pip]}", "must be an entry with `requirements` or `path`"),
        ("python: {install: [{path: ., method: conda}]}", "install[0].method is 'conda', but"),
        ("python: {install: [requirements: gone.txt]}", "requirements is 'gone.txt', but must be"),
        ("python: {install: [path: ..]}", "python.install[0].path is '..', but must be a path"),
        ("python: {install: [{path: ., extra_requirements: ['a]']}]}", "extra_requirements[0] is"),
    ],
)
def test_a_bad_config_is_refused_by_its_key_unless_install_is_given(plan, config, message):
    with pytest.raises(StepscopeError, match=r"^\.readthedocs\.yaml") as caught:
        plan({".readthedocs.yaml": config})
    assert message in str(caught.value)
    assert plan({}, install=["."]) == ("docs", None, ["."], [])


def test_a_config_for_other_docs_is_not_used(plan):
    files = {".readthedocs.yaml": CONFIG, "docs/conf.py": "", "guide/requirements.txt": ""}
    note = ".readthedocs.yaml: sphinx.configuration names other docs than these, so the file is"
    assert plan(files, "guide") == (
        "guide",
        None,
        ["-r ./guide/requirements.txt"],
        [f"{note} not used."],
    )


@pytest.mark.parametrize(
    ("files", "found"),
    [
        ({"doc/source/conf.py": ""}, "doc/source"),
        ({"web/conf.py": "", ".readthedocs.yaml": "sphinx: {configuration: web/conf.py}"}, "web"),
    ],
)
def test_docs_that_were_in_another_folder_are_found(project, files, found):
    root, notes = project.write(files).root.resolve(), []
    assert make_plan(root, "docs", (), notes).source == root / found
    assert notes == [f"It has no docs/conf.py, so {found} is built."]


@pytest.mark.parametrize(
    "name",
    [
        "docs/source/requirements.txt",
        "docs/requirements.txt",
        "docs/rtd-requirements.txt",
        "requirements/docs.txt",
        "requirements/requirements-doc.txt",
        "requirements-docs.txt",
        "doc_requirements.txt",
    ],
)
def test_a_requirements_file_is_found_in_the_usual_places_and_look_alikes_are_not(plan, name):
    others = ["requirements.txt", "requirements-docker.txt", "requirements/test.txt", "docs.txt"]
    others += ["docs/notes.txt", "docs/requirements-lint.txt"]
    assert plan(dict.fromkeys([name, *others], ""), "docs/source")[2] == [f"-r ./{name}"]


@pytest.mark.parametrize(
    ("files", "install"),
    [
        ({"setup.py": ""}, ".[docs,doc,documentation]"),
        ({"pyproject.toml": "[project]\nname = 'demo'"}, "."),
        ({"pyproject.toml": "tool.hatch.envs.docs.dependencies = ['furo', 'a @ {root}']"}, "furo"),
        ({"pyproject.toml": "tool.pdm.dev-dependencies.doc = ['furo>=1', '-e x']"}, "furo>=1"),
        (
            {
                "pyproject.toml": textwrap.dedent("""
                    [tool.poetry.group.docs.dependencies]
                    a = "^7.1"
                    b = "^0.4.2"
                    c = {version = "~1.2.3", extras = ["x"]}
                    d = "*"
                    e = "2.0"
                    f = ">=1,<3"
                    g = {path = "../g"}
                """)
            },
            "a>=7.1,==7.* b>=0.4.2,==0.4.* c[x]>=1.2.3,==1.2.* d e==2.0 f>=1,<3",
        ),
    ],
)
def test_extras_and_the_groups_of_other_tools_are_found(plan, files, install):
    assert plan(files)[2] == [install]


def test_a_ref_that_lacks_a_file_of_install_gets_its_own_requirements(plan):
    files = {"docs/requirements.txt": ""}
    assert plan(files, install=["-r", "ci/pins.txt"])[2:] == (["-r ci/pins.txt"], [])
    assert plan(files, install=["-r", "gone.txt", "furo"])[2:] == (
        ["-r ./docs/requirements.txt", "furo"],
        ["It has no gone.txt, so its own requirements are installed."],
    )
