"""What a ref's `.readthedocs.yaml` says about its build. Both versions of the format are read."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from stepscope.core import StepscopeError
from stepscope.docs._versions._requirements import folders_up, group_names, project_arguments
from stepscope.docs._versions._settings import Setting

_NAMES = (".readthedocs.yaml", ".readthedocs.yml", "readthedocs.yaml", "readthedocs.yml")
# The keys that are followed, and those that do not bear on an HTML build.
_KNOWN = {
    "": ("version", "python", "build", "sphinx", "requirements_file", "formats", "search", "name"),
    "build": ("os", "image", "tools"),
    "build.tools": ("python",),
    "python": ("version", "install", "pip_install", "setup_py_install", "extra_requirements"),
    "sphinx": ("configuration", "builder", "fail_on_warning"),
}
_INSTALL_KEYS = (
    *("requirements", "path", "method", "extra_requirements"),
    *("command", "extras", "groups"),  # With `method: uv`.
)


@dataclass(frozen=True)
class Config:
    """`installs` has the arguments of one `uv pip install` for each entry, in their order.

    `is_complete` says whether those are all that the ref installs on Read the Docs.
    """

    python: Setting | None = None
    installs: list[list[str]] = field(default_factory=list)
    is_complete: bool = False
    source: Path | None = None
    notes: list[str] = field(default_factory=list)


def read_config(checkout: Path, source: Path) -> Config:
    """The config nearest to `source`, unless it is for another of the repository's docs."""
    files = (folder / name for folder in folders_up(checkout, source) for name in _NAMES)
    file = next((file for file in files if file.is_file()), None)
    if file is None:
        return Config()
    root = Setting.read(file, file.relative_to(checkout).as_posix())
    if root["version"] and root["version"].value not in ("1", "2"):
        root["version"].refuse("1 or 2")

    own_source, named = None, root["sphinx"]["configuration"]
    if named and (checkout / named.text()).is_file():
        own_source = named.path(checkout).parent
    if not (source / "conf.py").exists():
        own_source = named.path(checkout).parent if named else None
    elif own_source not in (None, source.resolve()):
        return Config(notes=[f"{named} names other docs than these, so the file is not used."])

    notes = [f"{setting} is not supported, and is ignored." for setting in _unsupported(root)]
    python = _python(root, notes)
    installs = list(_installs(root, checkout))
    elsewhere = root["conda"] or root["build"]["jobs"] or root["build"]["commands"]
    is_complete = bool(installs) and not _mentions_installing(elsewhere)
    return Config(python, installs, is_complete, own_source, notes)


def _unsupported(root: Setting) -> Iterator[Setting]:
    for key, known in _KNOWN.items():
        section = root
        for name in filter(None, key.split(".")):
            section = section[name]
        yield from (each for each in section.others(*known) if each.value not in (False, [], {}))
    if root["sphinx"]["builder"].value not in (None, "html"):
        yield root["sphinx"]["builder"]


def _mentions_installing(setting: Setting) -> bool:
    if setting.key != "build.jobs":
        return bool(setting)
    return any("install" in job.key for job in setting.others())


def _python(root: Setting, notes: list[str]) -> Setting | None:
    setting = root["build"]["tools"]["python"] or root["python"]["version"]
    if not setting or setting.text() in ("3", "latest"):
        return None
    if re.match(r"miniconda|mambaforge|miniforge|pypy", setting.text()):
        notes.append(f"{setting} is {setting.text()}, which is not supported, and is ignored.")
        return None
    if not re.fullmatch(r"[0-9]+(\.[0-9]+){0,2}", setting.text()):
        setting.refuse('a version of Python, such as "3.12"')
    return setting


def _installs(root: Setting, checkout: Path) -> Iterator[list[str]]:
    python = root["python"]
    if root["requirements_file"]:
        yield ["-r", str(root["requirements_file"].path(checkout))]
    if python["pip_install"] or python["setup_py_install"]:
        yield project_arguments(checkout, _names(python["extra_requirements"]))
    for entry in python["install"].entries():
        if unknown := entry.others(*_INSTALL_KEYS):
            raise StepscopeError(f"{unknown[0]} is not one of {', '.join(_INSTALL_KEYS)}.")
        method = entry["method"]
        if method and method.text() not in ("pip", "setuptools", "uv"):
            method.refuse("pip, setuptools or uv")
        syncs = entry["command"].value == "sync"
        if not (entry["requirements"] or entry["path"] or syncs):
            entry.refuse("an entry with `requirements` or `path`")
        if entry["requirements"]:
            yield ["-r", str(entry["requirements"].path(checkout))]
        if entry["path"] or syncs:
            yield _project(entry, entry["path"].path(checkout) if entry["path"] else checkout)


def _project(entry: Setting, folder: Path) -> list[str]:
    extras, groups = _names(entry["extra_requirements"] or entry["extras"]), _names(entry["groups"])
    if entry["extras"].value == "all":
        extras = group_names(folder, "project", "optional-dependencies")
    if entry["groups"].value == "all":
        groups = group_names(folder, "dependency-groups")
    return project_arguments(folder, extras, groups)


def _names(setting: Setting) -> list[str]:
    for entry in setting.entries():
        if not re.fullmatch(r"[\w.-]+(\s*,\s*[\w.-]+)*", entry.text()):
            entry.refuse("the name of an extra or a dependency group")
    return [name.strip() for entry in setting.entries() for name in entry.text().split(",")]
