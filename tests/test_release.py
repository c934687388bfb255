"""The release tool, on scratch repositories.

In each, tools/hatch is a script that logs its arguments, or the matrix would run these tests again.
"""

import os
import re
import signal
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from pathlib import Path

import pytest

from tools.release.api import check_api
from tools.release.commands import ReleaseError, git
from tools.release.distributions import check_wheel
from tools.release.edits import write_changelog, write_versions
from tools.release.members import read_members
from tools.release.plan import make_plan
from tools.release.publish import publish

pytestmark = pytest.mark.needs("git")

ROOT = Path(__file__).parents[1]
PROJECT = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "stepscope-{name}"
version = "0.1.0"  # A comment that must survive.
readme = "README.md"
requires-python = ">=3.11"
dependencies = {needs}

[tool.hatch.build.targets.wheel]
only-include = ["src/stepscope/{name}"]
sources = ["src"]
"""
MODULE = "packages/{0}/src/stepscope/{0}/{1}.py".format
WORK = """\
class Result:
    def __init__(self, steps): ...
    def show(self, wide): ...

def work(steps, quiet=False, _clock=None) -> Result: ...
"""


class Repository:
    def __init__(self, root):
        self.root, self.log = root, root.with_name("hatch.log")
        self.git("config", "user.name", "Test")
        self.git("config", "user.email", "test@example.com")
        self.git("config", "commit.gpgSign", "false")
        self.git("config", "tag.gpgSign", "false")

    def git(self, *arguments):
        return git(self.root, *arguments)

    def read(self, name):
        return (self.root / name).read_text(encoding="utf-8")

    def commit(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(text, encoding="utf-8")
        self.git("add", "--all")
        self.git("commit", "--message", "Change")

    def set_matrix(self, script):
        (self.root / "tools").mkdir(exist_ok=True)
        (self.root / "tools" / "hatch").touch(0o755)
        self.commit({"tools/hatch": f"#!/bin/sh\necho \"$*\" >> '{self.log}'\n{script}\n"})

    def state(self):
        """All that a release may change."""
        questions = ["show-ref", "status --porcelain --ignored", "worktree list"]
        return [self.git(*question.split()) for question in questions]

    def plan(self):
        return [release.tag for release in make_plan(read_members(self.root))]

    def release(self, *arguments):
        return subprocess.run(
            [sys.executable, "-B", "-m", "tools.release", *arguments],
            cwd=self.root,
            env=os.environ | {"PYTHONPATH": str(ROOT), "STEPSCOPE_WORKSPACE": "1"},
            capture_output=True,
            text=True,
            check=False,
        )


@pytest.fixture
def small(tmp_path):
    """Core, two packages on it, and the real umbrella's build; all released as 0.1.0."""
    root = tmp_path / "repository"
    git(tmp_path, "init", root)
    copied = ["pyproject.toml", "LICENSE", ".gitignore", "conftest.py"]
    copied += ["packages/toolkit/hatch_metadata.py", "packages/toolkit/README.md"]
    files = {name: (ROOT / name).read_text(encoding="utf-8") for name in copied}
    files["pyproject.toml"] = re.sub(
        r'(?m)^version = ".*"', 'version = "0.1.0"', files["pyproject.toml"]
    )
    files["packages/toolkit/src/stepscope/py.typed"] = ""
    files["packages/toolkit/src/stepscope/__init__.py"] = (
        'from typing import TYPE_CHECKING\n__all__ = ["work"]\n'
        "if TYPE_CHECKING:\n    from stepscope.core import work\n"
    )
    files["tests/test_install.py"] = (
        "import os, pathlib\ndef test_wheels():\n"
        "    assert len([*pathlib.Path(os.environ['STEPSCOPE_WHEELS']).glob('*/*.whl')]) == 4\n"
    )
    for name in ["core", "options", "runs"]:
        needs = [] if name == "core" else ["stepscope-core>=0.1.0,<0.2", "psutil>=5.9.4"]
        files |= {
            f"packages/{name}/pyproject.toml": PROJECT.format(name=name, needs=needs),
            f"packages/{name}/README.md": f"# {name}\n",
            f"packages/{name}/LICENSE": files["LICENSE"],
            f"packages/{name}/src/stepscope/{name}/py.typed": "",
            MODULE(
                name, "__init__"
            ): f'from stepscope.{name}._work import work\n__all__ = ["work"]',
            MODULE(name, "_work"): WORK,
        }
    files["packages/runs/pyproject.toml"] += (
        '\n[project.optional-dependencies]\noptions = ["stepscope-options>=0.1.0,<0.2"]\n'
    )
    repository = Repository(root)
    repository.commit(files)
    repository.set_matrix("")
    for name in ["core", "options", "runs", "toolkit"]:
        repository.git("tag", f"{name}-v0.1.0")
    return repository


FIX = {"packages/options/changes/+count.fixed.md": "Counts are right."}


@pytest.mark.parametrize(
    ("change", "tags"),
    [
        ({"docs/options.md": "words", "packages/options/tests/test_more.py": ""}, ""),
        (FIX, "options-v0.1.1 toolkit-v0.1.1"),
        ({MODULE("core", "_quicker"): ""}, "core-v0.1.1 toolkit-v0.1.1"),
        ({"packages/toolkit/README.md": "words"}, "toolkit-v0.1.1"),
        ({"packages/runs/changes/+watch.added.md": "New."}, "runs-v0.2.0 toolkit-v0.2.0"),
        (
            {"packages/options/changes/+bind.added.md": "New."},
            "options-v0.2.0 runs-v0.1.1 toolkit-v0.2.0",
        ),
        (
            {"packages/core/changes/+read.added.md": "New."},
            "core-v0.2.0 options-v0.1.1 runs-v0.1.1 toolkit-v0.2.0",
        ),
        (
            {"packages/new/pyproject.toml": PROJECT.format(name="new", needs=[])},
            "new-v0.1.0 toolkit-v0.1.1",
        ),
        (
            {
                "packages/runs/pyproject.toml": PROJECT.format(name="runs", needs=[]).replace(
                    "0.1", "1.0"
                )
            },
            "runs-v1.0.0 toolkit-v0.1.1",
        ),
    ],
    ids=[
        "nothing",
        "fix",
        "no-news",
        "umbrella",
        "feature",
        "in-an-extra",
        "in-core",
        "new-package",
        "by-hand",
    ],
)
def test_only_what_must_be_released_is_planned(small, change, tags):
    small.commit(change)
    assert small.plan() == tags.split()


def test_minimums_rise_in_extras_too_and_the_changelog_says_so(small):
    small.commit({"packages/options/changes/+bind.added.md": "New."})
    before = small.read("packages/runs/pyproject.toml")
    _, runs, _ = make_plan(read_members(small.root))
    write_versions(small.root, runs)
    write_changelog(small.root, runs)
    expected = before.replace('"0.1.0"', '"0.1.1"').replace("s>=0.1.0,<0.2", "s>=0.2.0,<0.3")
    assert small.read("packages/runs/pyproject.toml") == expected
    assert "- Requires at least stepscope-options 0.2.0." in small.read(
        "packages/runs/CHANGELOG.md"
    )


def test_a_misnamed_fragment_is_refused(small):
    small.commit({"packages/core/changes/+read.feature.md": "New."})
    with pytest.raises(ReleaseError, match=r"Rename packages/core/changes/\+read.feature.md"):
        small.plan()


def test_a_branch_behind_a_release_is_refused(small):
    small.git("tag", "core-v0.10.0")
    small.git("tag", "core-v0.9.0")
    with pytest.raises(ReleaseError, match=r"behind the tag core-v0\.10\.0"):
        small.plan()


@pytest.mark.parametrize(
    ("file", "text", "complaint"),
    [
        (MODULE("runs", "_work"), WORK.replace(", quiet=False", ""), r"work\(quiet\): .* removed"),
        (MODULE("runs", "_work"), WORK.replace("quiet=False", "quiet"), "now required"),
        (MODULE("runs", "_work"), WORK.replace(", wide", ""), r"show\(wide\): .* removed"),
        (MODULE("runs", "_work"), WORK.replace("-> Result", "-> None"), "gives a Result"),
        (MODULE("runs", "__init__"), "__all__ = []", r"stepscope\.runs\.work: .* removed"),
        ("packages/toolkit/src/stepscope/__init__.py", "", r"stepscope\.work: .* removed"),
    ],
    ids=["parameter", "default", "returned-class", "no-result", "name", "everyday-name"],
)
def test_an_api_break_is_refused(small, file, text, complaint):
    small.commit({file: text})
    (member,) = (member for member in read_members(small.root) if member.changed)
    with pytest.raises(ReleaseError, match=complaint):
        check_api(small.root, member)


def test_what_no_program_can_name_may_change(small):
    private = WORK.replace("Result", "Outcome").replace("self, steps", "self")
    small.commit({MODULE("runs", "_work"): private.replace("_clock", "_timer")})
    (member,) = (member for member in read_members(small.root) if member.changed)
    assert check_api(small.root, member) is None


def test_a_dirty_tree_is_refused(small):
    small.commit(FIX)
    (small.root / "notes.txt").touch()
    done = small.release()
    assert (done.returncode, small.log.exists()) == (1, False)
    assert "Commit or remove these changes first:\n?? notes.txt" in done.stderr


@pytest.mark.parametrize(
    ("matrix", "change", "complaint"),
    [
        ("", {MODULE("core", "__init__"): ""}, "core would break programs written against"),
        ("exit 1", {}, "test --all` failed"),
        (f"kill -{signal.SIGTERM:d} $PPID", {}, "Release interrupted"),
        pytest.param("", {"packages/core/README.md": ""}, "twine", marks=pytest.mark.full),
        pytest.param("", {"tests/test_install.py": "1/0"}, "pytest", marks=pytest.mark.full),
    ],
    ids=["api", "matrix", "interrupted", "metadata", "install"],
)
def test_a_release_that_fails_changes_nothing(small, matrix, change, complaint):
    small.commit(FIX | change)
    if matrix:
        small.set_matrix(matrix)
    before = small.state()
    done = small.release()
    assert done.returncode == 1
    assert complaint in done.stderr
    assert "Traceback" not in done.stderr
    assert small.state() == before


def test_a_failure_between_two_tags_undoes_the_first(small, tmp_path):
    small.commit(FIX)
    plan = make_plan(read_members(small.root))
    commit = small.git("commit-tree", "-p", "HEAD", "-m", "Release", "HEAD^{tree}")
    (tmp_path / "built.whl").touch()
    small.git("tag", plan[-1].tag)
    before = small.state()
    with pytest.raises(ReleaseError, match="already exists"):
        publish(small.root, commit, plan, [tmp_path / "built.whl"])
    assert small.state() == before


def test_a_commit_made_during_a_release_is_not_released_untested(small):
    commit = small.git("commit-tree", "-p", "HEAD", "-m", "Release", "HEAD^{tree}")
    small.commit(FIX)
    with pytest.raises(ReleaseError, match="HEAD moved"):
        publish(small.root, commit, make_plan(read_members(small.root)), [])


def test_each_fault_of_a_wheel_is_named(tmp_path):
    wheel = tmp_path / "stepscope-1-cp311-abi3-linux_x86_64.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr(
            "stepscope-1.dist-info/METADATA",
            "Metadata-Version: 2.4\nName: stepscope\nVersion: 1\n"
            "Requires-Dist: stepscope-core @ file:///tmp/core\n",
        )
    with pytest.raises(ReleaseError, match=r"file:///tmp/core.*LICENSE.*py\.typed.*manylinux"):
        check_wheel(wheel, native=True)


@pytest.mark.full
def test_a_dry_run_shows_the_edits_and_changes_nothing(small):
    small.commit(FIX)
    before = small.state()
    done = small.release("--dry-run")
    assert done.returncode == 0, done.stderr
    assert '+version = "0.1.1"' in done.stdout
    assert "+- Counts are right." in done.stdout
    assert "would tag options-v0.1.1 toolkit-v0.1.1" in done.stdout
    assert small.state() == before


def test_a_release_is_one_commit_with_its_tags_changelogs_and_files(small):
    small.commit(FIX | {MODULE("options", "_work"): WORK.replace("_clock", "more")})
    start = small.git("rev-parse", "HEAD")
    done = small.release()
    assert done.returncode == 0, done.stderr

    assert small.log.read_text().splitlines() == ["test --all", "run lowest", "run sphinx:test"]
    assert small.git("rev-parse", "HEAD^") == start
    assert small.git("tag", "--points-at").split() == ["options-v0.1.1", "toolkit-v0.1.1"]
    assert small.git("status", "--porcelain") == ""
    changelog = small.read("packages/options/CHANGELOG.md")
    assert re.search(r"## 0\.1\.1 \(.*\)\s+### Fixed\s+- Counts are right\.", changelog)
    assert not list(small.root.glob("packages/*/changes/*"))
    assert sorted(file.name for file in (small.root / "dist").iterdir()) == [
        "stepscope-0.1.1-py3-none-any.whl",
        "stepscope-0.1.1.tar.gz",
        "stepscope_options-0.1.1-py3-none-any.whl",
        "stepscope_options-0.1.1.tar.gz",
    ]
    with zipfile.ZipFile(small.root / "dist" / "stepscope-0.1.1-py3-none-any.whl") as wheel:
        metadata = wheel.read("stepscope-0.1.1.dist-info/METADATA").decode()
    needs = re.findall(r"Requires-Dist: stepscope-(.*)", metadata)
    assert needs == ["core~=0.1.0", "options~=0.1.1", "runs~=0.1.0"]
    assert "No package has changed" in small.release().stdout


@pytest.mark.full
@pytest.mark.needs("cc")
@pytest.mark.timeout(900)
def test_a_clone_of_this_repository_can_be_released(tmp_path):
    git(ROOT, "clone", "--no-tags", ".", tmp_path / "clone")
    clone = Repository(tmp_path / "clone")
    for changelog in clone.root.glob("packages/*/CHANGELOG.md"):
        changelog.unlink()  # With its tags and changelogs gone, each package is new.
    clone.set_matrix("")
    done = clone.release()
    assert done.returncode == 0, done.stdout + done.stderr

    packages = [folder.name for folder in (clone.root / "packages").iterdir()]
    version = tomllib.loads(clone.read("packages/core/pyproject.toml"))["project"]["version"]
    tags = clone.git("tag", "--points-at").split()
    assert f"core-v{version}" in tags
    dist = clone.root / "dist"
    assert len(tags) == len([*dist.glob("*.whl")]) == len([*dist.glob("*.tar.gz")]) == len(packages)
    native = {wheel.name.partition("-")[0] for wheel in dist.glob("*-cp311-abi3-manylinux*.whl")}
    assert native == {"stepscope_core", "stepscope_profiling", "stepscope_runs"}
    for sdist in dist.glob("*.tar.gz"):
        with tarfile.open(sdist) as archive:
            files = {name.partition("/")[2] for name in archive.getnames()}
        assert "LICENSE" in files
        assert not any(name.endswith(".so") for name in files)
