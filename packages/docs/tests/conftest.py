"""Sphinx projects in temporary folders, built by the real Sphinx in this process."""

import io
import os
import subprocess
import sys
import textwrap
import warnings
from dataclasses import dataclass
from pathlib import Path

import pytest
from bs4 import BeautifulSoup
from sphinx.application import Sphinx
from sphinx.pycode import ModuleAnalyzer
from sphinx.util.docutils import docutils_namespace, patch_docutils
from sphinx.util.inventory import InventoryFile


@dataclass
class Built:
    folder: Path
    warnings: str
    read: list[str]

    def text(self, name="index.txt"):
        return (self.folder / name).read_text(encoding="utf-8")

    def page(self, name="index"):
        return BeautifulSoup(self.text(f"{name}.html"), "html.parser")

    def inventory(self):
        """The role of each name in objects.inv."""
        with (self.folder / "objects.inv").open("rb") as file:
            loaded = InventoryFile.load(file, "", os.path.join)
        return {name: role for role, names in loaded.items() for name in names}

    def signatures(self, name="index"):
        found = {}
        for term in self.page(name).select("dt.sig[id]"):
            for link in term.select("a.headerlink, a:has(.viewcode-link)"):
                link.extract()
            found[term["id"]] = " ".join(term.text.split())
        return found


class Project:
    """A repository-shaped folder: modules at its root, and Sphinx's sources in docs/."""

    def __init__(self, root):
        self.root, self.docs = root, root / "docs"

    def write(self, files):
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return self

    def configure(self, *extensions, code="", **settings):
        lines = [f"import sys; sys.path.insert(0, {str(self.root)!r})", "project = 'demo'"]
        settings = {
            "extensions": list(extensions),
            "version": "1",
            "html_theme": "basic",
        } | settings
        lines += [f"{name} = {value!r}" for name, value in settings.items()]
        return self.write({"docs/conf.py": "\n".join([*lines, textwrap.dedent(code)])})

    def git(self, *arguments, date="2024-01-01T00:00:00Z"):
        who = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        variables = {"PATH": os.environ["PATH"], "GIT_COMMITTER_DATE": date}
        command = ["git", "-C", self.root, *who, *arguments]
        return subprocess.check_output(command, text=True, env=variables).strip()

    def commit(self, **options):
        if not (self.root / ".git").exists():
            self.git("init", "-q", "-b", "main")
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Change", **options)
        return self.git("rev-parse", "HEAD")

    def build(self, builder="html", jobs=1):
        """Build as a new process would: the project's modules are imported afresh."""
        log, read, path = io.StringIO(), [], list(sys.path)
        output = self.root.with_name(f"{self.root.name}-built")
        # Another suite may have imported a library that has the name of one of these modules.
        own = {file.stem for file in self.root.iterdir()}
        hidden = {n: sys.modules.pop(n) for n in list(sys.modules) if n.partition(".")[0] in own}
        try:
            with patch_docutils(self.docs), docutils_namespace(), warnings.catch_warnings():
                # Frameworks and themes warn of their own affairs. Stepscope's code must not.
                warnings.filterwarnings("ignore", module=r"(?!stepscope)")
                warnings.filterwarnings("ignore", category=ResourceWarning)
                folders = self.docs, self.docs, output / builder, output / "doctrees"
                app = Sphinx(*folders, builder, status=None, warning=log, parallel=jobs)
                app.connect("env-before-read-docs", lambda app, env, names: read.extend(names))
                app.build()
        finally:
            sys.path[:] = path
            self._forget_modules()
            sys.modules.update(hidden)
        return Built(output / builder, log.getvalue(), read)

    def _forget_modules(self):
        ModuleAnalyzer.cache.clear()
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and file.startswith(str(self.root)):
                del sys.modules[name]


@pytest.fixture(scope="session")
def new_project(tmp_path_factory):
    return lambda: Project(tmp_path_factory.mktemp("project") / "repo")


@pytest.fixture
def project(new_project):
    return new_project()
