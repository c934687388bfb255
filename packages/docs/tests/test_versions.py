"""Versioned sites, from a real repository through real uv environments. No index is asked."""

import functools
import json
import os
import platform
import shutil
import subprocess
import sys
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import metadata

import pytest
from packaging.specifiers import SpecifierSet
from playwright.sync_api import expect, sync_playwright
from uv import find_uv_bin

from stepscope.docs._versions._toolchain import lend_toolchain, unlendable

pytestmark = pytest.mark.needs("git")

PYPROJECT = """
    [build-system]
    requires = []
    build-backend = "backend"
    backend-path = ["."]

    [project]
    name = "demo"
    version = "1"
    optional-dependencies.docs = ["stepscope-docs"]
"""
BACKEND = """
    import pathlib, zipfile

    def build_wheel(folder, config_settings=None, metadata_directory=None):
        with zipfile.ZipFile(f"{folder}/demo-1-py3-none-any.whl", "w") as wheel:
            for file in pathlib.Path("src").glob("*.py"):
                wheel.write(file, file.name)
            facts = "Metadata-Version: 2.1\\nName: demo\\nVersion: 1\\nProvides-Extra: docs\\n"
            facts += "Requires-Dist: stepscope-docs; extra == 'docs'\\n"
            wheel.writestr("demo-1.dist-info/METADATA", facts)
            wheel.writestr("demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
            wheel.writestr("demo-1.dist-info/RECORD", "")
        return "demo-1-py3-none-any.whl"
"""
CONF = """
    import importlib.util, os
    assert not importlib.util.find_spec("pytest"), "the caller's environment shows through"
    project, extensions, html_theme = "Demo", ["stepscope.docs"], "sphinx_rtd_theme"
"""
PYDATA = """
    version = os.environ["STEPSCOPE_DOCS_VERSION"]
    html_theme = "pydata_sphinx_theme"
    html_theme_options = {
        "switcher": {"json_url": "../switcher.json", "version_match": version},
        "check_switcher": False,
        "navbar_end": ["version-switcher"],
    }
"""
BRANCH = "try/<b>new"


def release(project, words, conf=CONF):
    source = f'def run():\n    """The code of {words}."""\n'
    api = "API\n===\n\n.. autofunction:: demo.run\n"
    return project.write(
        {"src/demo.py": source, "docs/conf.py": conf, "docs/api.rst": api}
    ).commit()


def versions(project, *arguments, output="site"):
    """Run the command with today's code on its path, as it is when HEAD is installed."""
    path = os.pathsep.join([str(project.root / "src"), *filter(None, sys.path)])
    cache = str(project.root.parent / "uv-cache")
    variables = os.environ | {"PYTHONPATH": path, "UV_OFFLINE": "1", "UV_CACHE_DIR": cache}
    main = "from stepscope.docs._cli import main; main()"
    command = [sys.executable, "-c", main, "versions", project.docs, output, *arguments]
    return subprocess.run(
        command, cwd=project.root.parent, env=variables, capture_output=True, text=True, check=False
    )


@pytest.fixture(scope="module")
def history(new_project):
    project = new_project().write({"pyproject.toml": PYPROJECT, "backend.py": BACKEND})
    project.write({"docs/index.rst": "Demo\n====\n\n.. toctree::\n   :glob:\n\n   *\n"})
    release(project, "nothing", conf="raise RuntimeError('a broken conf.py')")
    project.git("tag", "core-v1.0")
    project.git("remote", "add", "origin", "https://github.com/team/demo")
    release(project, "one-two")
    project.git("tag", "-a", "core-v1.2", "-m", "Annotated")
    project.write({"docs/later.rst": "Later\n=====\n"})
    release(project, "one-ten")
    project.git("tag", "core-v1.10")
    project.git(
        "update-ref", f"refs/remotes/origin/{BRANCH}", release(project, "a branch", CONF + PYDATA)
    )
    release(project, "today")
    return project.write({"src/demo.py": "def run(): 'Not committed.'"})


@pytest.fixture(scope="module")
def first_run(history):
    def snapshot():
        return {file: file.stat().st_mtime_ns for file in history.root.rglob("*")}

    before = snapshot()
    done = versions(history, "--tags", "core-v*", "--branches", "try/*")
    assert snapshot() == before, "the repository was touched"
    return done


@pytest.fixture(scope="module")
def site(history, first_run):
    return history.root.parent / "site"


def test_each_ref_documents_its_own_code_and_links_to_its_own_commit(history, site):
    for tag, words in [("core-v1.2", "one-two"), ("core-v1.10", "one-ten")]:
        page = (site / tag / "api.html").read_text(encoding="utf-8")
        assert f"The code of {words}." in page
        assert f"/blob/{history.git('rev-parse', tag + '^{commit}')}/src/demo.py#L1-L2" in page


def test_a_failing_ref_is_reported_and_the_others_are_kept(first_run, site):
    assert first_run.returncode == 1
    assert "core-v1.0: FAILED" in first_run.stderr
    assert "a broken conf.py" in first_run.stderr
    assert first_run.stdout.splitlines() == [
        f"{name}: built" for name in [BRANCH, "core-v1.10", "core-v1.2"]
    ]
    assert {f.name for f in site.iterdir() if f.is_dir()} == {
        "try--b-new",
        "core-v1.10",
        "core-v1.2",
    }


def test_unchanged_refs_are_not_rebuilt_and_a_failure_keeps_the_earlier_build(history, site):
    page = site / "core-v1.2/api.html"
    built = page.stat().st_mtime_ns
    again = versions(history, "--tags", "core-v1.2")
    assert (again.returncode, again.stdout) == (0, "core-v1.2: unchanged\n")

    failed = versions(history, "--tags", "core-v1.2", "--install", "./absent")
    assert "core-v1.2: FAILED. Installing it" in failed.stderr
    assert page.stat().st_mtime_ns == built
    switcher = json.loads((site / "switcher.json").read_text())
    assert [(entry["url"], entry["preferred"]) for entry in switcher] == [
        ("/try--b-new/", False),
        ("/core-v1.10/", True),
        ("/core-v1.2/", False),
    ]


def test_a_glob_that_matches_nothing_is_refused(history):
    done = versions(history, "--tags", "v*", output="unused")
    assert done.returncode == 1
    assert "--tags 'v*' matches nothing (there are: core-v1.0," in done.stderr


@pytest.mark.parametrize("name", ["index.html", "main/notes.txt"])
def test_files_that_it_did_not_write_are_never_replaced(history, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("Mine.")
    done = versions(history, "--branches", "main", output=tmp_path)
    assert done.returncode == 1
    assert "this command" in done.stderr
    assert (tmp_path / name).read_text() == "Mine."


def wheel(project, name, version):
    """Add a wheel of one module to the repository's folder `wheels`."""
    (project.root / "wheels").mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(project.root / f"wheels/{name}-{version}-py3-none-any.whl", "w") as file:
        file.writestr(f"{name}.py", f"version = {version!r}")
        facts = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        file.writestr(f"{name}-{version}.dist-info/METADATA", facts)
        file.writestr(f"{name}-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any")
        file.writestr(f"{name}-{version}.dist-info/RECORD", "")


@pytest.fixture(scope="module")
def moved(new_project):
    """Each ref keeps what its docs need in another place."""
    project = new_project()
    conf = "import sys, need; project = f'need {need.version} on {sys.version_info[:2]}'"
    project.write({"doc/conf.py": conf, "doc/index.rst": "T\n=\n"})
    for version in "12":
        wheel(project, "need", version)
    config = """
        build: {tools: {python: "3.0"}, apt_packages: [graphviz]}
        sphinx: {configuration: doc/conf.py}
        python: {install: [requirements: ci/pins.txt]}
    """
    project.write({".readthedocs.yml": config, "ci/pins.txt": "wheels/need-1-py3-none-any.whl"})
    project.commit()
    project.git("tag", "v1")
    project.write({".readthedocs.yml": "python: {install: [requirements: gone.txt]}"}).commit()
    project.git("tag", "v2")
    project.git("mv", "doc", "docs")
    project.git("rm", "-q", ".readthedocs.yml")
    project.write({"requirements/docs.txt": "wheels/need-2-py3-none-any.whl"}).commit()
    return project


def test_each_ref_is_built_from_its_own_config_or_from_the_usual_places(moved):
    done = versions(moved)
    site = moved.root.parent / "site"
    assert "need 1 on" in (site / "v1/index.html").read_text(encoding="utf-8")
    assert "need 2 on" in (site / "main/index.html").read_text(encoding="utf-8")
    assert done.stdout.splitlines() == [
        "main: built",
        "v1: built, with warnings:",
        "  .readthedocs.yml: build.apt_packages is not supported, and is ignored.",
        "  It has no docs/conf.py, so doc is built.",
        "  .readthedocs.yml: build.tools.python is 3.0, which uv could not find or download, "
        f"so Python {platform.python_version()} is used.",
    ]
    assert "v2: FAILED. .readthedocs.yml: python.install[0].requirements is 'gone" in done.stderr
    assert done.returncode == 1


def test_a_ref_is_built_with_the_python_that_it_names(project):
    for wanted in sorted({"3.12", "3.13"} - {"{}.{}".format(*sys.version_info)}):
        find = [find_uv_bin(), "python", "find", "--offline", "--system", wanted]
        variables = os.environ | {"PYENV_VERSION": wanted}
        if subprocess.run(find, env=variables, capture_output=True, check=False).returncode == 0:
            break
    else:
        pytest.skip("needs a second Python, 3.12 or 3.13")
    if wanted not in SpecifierSet(metadata("sphinx")["Requires-Python"]):
        pytest.skip(f"this Sphinx cannot be lent to Python {wanted}, and no index is asked")
    files = {
        ".readthedocs.yaml": f"build:\n  tools:\n    python: {wanted}\n",
        "docs/conf.py": "import platform; project = 'On ' + platform.python_version()",
        "docs/index.rst": "T\n=\n",
    }
    project.write(files).commit()
    assert versions(project).stdout == "main: built\n"
    assert f"On {wanted}." in (project.root.parent / "site/main/index.html").read_text("utf-8")


def test_tools_that_an_old_python_cannot_run_are_installed_and_not_lent(tmp_path):
    assert unlendable(tmp_path, platform.python_version(), withheld=()) == []
    assert unlendable(tmp_path, "3.7.16", withheld=()) == ["sphinx", "sphinx-rtd-theme"]
    lend_toolchain(tmp_path, tmp_path / "lent", "3.7.16", withheld=())
    assert not (tmp_path / "lent/sphinx").exists()
    assert (tmp_path / "lent/snowballstemmer").exists()


@pytest.fixture(scope="module")
def address(site):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture(scope="module")
def tab(address):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        expect.set_options(timeout=60_000)
        yield page
        browser.close()


@pytest.mark.needs("chromium")
def test_the_site_opens_at_the_newest_release_which_has_no_notice(tab, address):
    tab.goto(address)
    tab.wait_for_url(f"{address}/core-v1.10/index.html")
    menu = tab.locator(".wy-side-nav-search").get_by_label("Version")
    expect(menu.locator("option")).to_have_text([BRANCH, "core-v1.10", "core-v1.2"])
    expect(menu).to_have_value("core-v1.10")
    assert tab.locator("#stepscope-version-notice").count() == 0


@pytest.mark.needs("chromium")
@pytest.mark.parametrize(
    ("start", "end"), [("api.html#demo.run", "api.html#demo.run"), ("later.html", "index.html")]
)
def test_the_menu_keeps_the_page_if_the_old_version_has_it(tab, address, start, end):
    tab.goto(f"{address}/core-v1.10/{start}")
    tab.get_by_label("Version", exact=True).select_option("core-v1.2")
    tab.wait_for_url(f"{address}/core-v1.2/{end}")
    notice = tab.locator("#stepscope-version-notice")
    expect(notice).to_contain_text("core-v1.2, an old version. The newest release is core-v1.10.")
    expect(notice.get_by_role("link")).to_have_attribute("href", f"{address}/core-v1.10/{end}")


@pytest.mark.needs("chromium")
def test_pydatas_switcher_reads_the_list(tab, address):
    tab.goto(f"{address}/try--b-new/api.html")
    expect(tab.locator("#stepscope-version-notice")).to_contain_text(f"{BRANCH}, a development")
    tab.locator(".version-switcher__button:visible").click()
    tab.locator(".version-switcher__menu:visible").get_by_text("core-v1.2").click()
    tab.wait_for_url(f"{address}/core-v1.2/api.html")
