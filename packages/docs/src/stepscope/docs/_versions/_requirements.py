"""The usual places in which a checkout says what must be installed to build its docs."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from stepscope.core import StepscopeError

_DOCS = ("docs", "doc", "documentation")
_FOR_DOCS = {*_DOCS, "rtd", "readthedocs", "sphinx"}
_REQUIREMENTS = {"requirements", "requirement", "reqs"}


def default_install(checkout: Path, source: Path) -> list[str]:
    """Arguments for `uv pip install`: the projects, and their extras, groups and files for docs."""
    arguments = []
    for folder in _project_folders(checkout, source):
        groups = [name for name in group_names(folder, "dependency-groups") if name in _DOCS]
        if _is_project(folder):
            arguments += project_arguments(folder, _docs_extras(folder))
        arguments += [*_group_arguments(folder, groups), *_from_other_tools(folder)]
    for file in _requirement_files(checkout, source):
        arguments += ["-r", str(file)]
    return arguments


def project_arguments(folder: Path, extras: Iterable[str], groups: Iterable[str] = ()) -> list[str]:
    """Arguments for `uv pip install`: one project, with these extras and dependency groups."""
    wanted = ",".join(extras)
    return [f"{folder}[{wanted}]" if wanted else str(folder), *_group_arguments(folder, groups)]


def group_names(folder: Path, *table: str) -> list[str]:
    """The keys of a table in the folder's pyproject.toml."""
    return list(_look_up(folder, *table) or ())


def project_names(checkout: Path, source: Path) -> set[str]:
    """The names of the distributions that the checkout itself holds."""
    names = (_look_up(folder, "project", "name") for folder in _project_folders(checkout, source))
    return {canonicalize_name(name) for name in names if name}


def folders_up(checkout: Path, source: Path) -> list[Path]:
    """`source`, and each folder above it as far as the checkout's root."""
    return [folder for folder in [source, *source.parents] if folder.is_relative_to(checkout)]


def _project_folders(checkout: Path, source: Path) -> list[Path]:
    """The folders from `source` up, and the members of a monorepo."""
    globs = _look_up(checkout, "tool", "uv", "workspace", "members")
    members = [
        f for glob in (["packages/*"] if globs is None else globs) for f in checkout.glob(glob)
    ]
    return sorted({*folders_up(checkout, source), *members})


def _is_project(folder: Path) -> bool:
    tables = group_names(folder)
    return "project" in tables or "build-system" in tables or (folder / "setup.py").exists()


def _docs_extras(folder: Path) -> list[str]:
    project = _look_up(folder, "project")
    if project is None or "optional-dependencies" in project.get("dynamic", ()):
        return list(_DOCS)  # Only a build can tell which it has, and uv skips the others.
    return [name for name in _DOCS if name in project.get("optional-dependencies", ())]


def _group_arguments(folder: Path, groups: Iterable[str]) -> list[str]:
    return [word for group in groups for word in ("--group", f"{folder}/pyproject.toml:{group}")]


def _from_other_tools(folder: Path) -> Iterator[str]:
    """The docs' group of Hatch, PDM or Poetry."""
    for name in _DOCS:
        for listed in (
            _look_up(folder, "tool", "hatch", "envs", name, "dependencies"),
            _look_up(folder, "tool", "pdm", "dev-dependencies", name),
        ):
            # Each tool has a syntax of its own for paths and options, which uv does not know.
            yield from (need for need in listed or () if "{" not in need and need[:1] != "-")
        poetry = _look_up(folder, "tool", "poetry", "group", name, "dependencies") or {}
        for package, wanted in poetry.items():
            if isinstance(wanted, str):
                yield package + _from_poetry(wanted)
            elif isinstance(wanted, dict) and wanted.keys() <= {"version", "extras", "optional"}:
                extras = ",".join(wanted.get("extras", ()))
                yield f"{package}[{extras}]{_from_poetry(wanted.get('version', '*'))}"


def _from_poetry(constraint: str) -> str:
    """A version constraint of Poetry's, in the standard syntax. Any that has none allows all."""
    if found := re.fullmatch(r"([~^])\s*(\d+(?:\.\d+)*)", constraint):
        parts = found[2].split(".")
        nonzero = next((n for n, part in enumerate(parts) if int(part)), len(parts) - 1)
        fixed = parts[: nonzero + 1] if found[1] == "^" else parts[:2]
        return f">={found[2]},=={'.'.join(fixed)}.*"
    if "|" in constraint or "^" in constraint or constraint == "*" or re.match("~[^=]", constraint):
        return ""
    return f"=={constraint}" if constraint[:1].isdigit() else constraint


def _requirement_files(checkout: Path, source: Path) -> list[Path]:
    """Those whose path says both, as `docs/requirements.txt` and `requirements-docs.txt` do."""
    found = {source / "requirements.txt"} if (source / "requirements.txt").exists() else set()
    for folder in folders_up(checkout, source):
        for file in [*folder.glob("*.txt"), *folder.glob("req*/*.txt")]:
            words = set(
                re.split(r"[-_./\\]", str(file.relative_to(folder).with_suffix("")).lower())
            )
            if folder != checkout and folder.name in _DOCS:
                words.add("docs")
            if words & _REQUIREMENTS and words & _FOR_DOCS and words <= _REQUIREMENTS | _FOR_DOCS:
                found.add(file)
    return sorted(found)


def _look_up(folder: Path, *keys: str) -> Any:
    """A value in the folder's pyproject.toml, or None."""
    file = folder / "pyproject.toml"
    try:
        value: Any = tomllib.loads(file.read_text(encoding="utf-8")) if file.exists() else {}
    except ValueError as error:
        raise StepscopeError(f"cannot read {file}: {error}") from None
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
