"""What a checkout says must be installed to build its docs."""

import tomllib
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from stepscope.core import StepscopeError

_DOCS = ("docs", "doc")


def default_install(checkout: Path, source: Path) -> list[str]:
    """Arguments for `uv pip install`: the projects, and their extras, groups and files for docs."""
    arguments = []
    for folder in _project_folders(checkout, source):
        settings = _settings(folder)
        if "project" in settings or "build-system" in settings or (folder / "setup.py").exists():
            extras = settings.get("project", {}).get("optional-dependencies", {})
            wanted = ",".join(name for name in _DOCS if name in extras)
            arguments.append(f"{folder}[{wanted}]" if wanted else str(folder))
        for group in _DOCS:
            if group in settings.get("dependency-groups", {}):
                arguments += ["--group", f"{folder / 'pyproject.toml'}:{group}"]
    if (source / "requirements.txt").exists():
        arguments += ["-r", str(source / "requirements.txt")]
    return arguments


def project_names(checkout: Path, source: Path) -> set[str]:
    """The names of the distributions that the checkout itself holds."""
    projects = [
        _settings(folder).get("project", {}) for folder in _project_folders(checkout, source)
    ]
    return {canonicalize_name(project["name"]) for project in projects if "name" in project}


def _project_folders(checkout: Path, source: Path) -> list[Path]:
    """The folders from `source` up, and the members of a monorepo."""
    above = [folder for folder in [source, *source.parents] if folder.is_relative_to(checkout)]
    workspace = _settings(checkout).get("tool", {}).get("uv", {}).get("workspace", {})
    members = [f for glob in workspace.get("members", ["packages/*"]) for f in checkout.glob(glob)]
    return sorted({*above, *members})


def _settings(folder: Path) -> dict[str, Any]:
    file = folder / "pyproject.toml"
    try:
        return tomllib.loads(file.read_text(encoding="utf-8")) if file.exists() else {}
    except ValueError as error:
        raise StepscopeError(f"cannot read {file}: {error}") from None
