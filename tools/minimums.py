"""Prints a constraints file that holds each third-party requirement at its declared minimum."""

import sys
import tomllib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PACKAGES = Path(__file__).resolve().parents[1] / "packages"


def declared_minimums() -> Iterator[tuple[str, str]]:
    for file in sorted(PACKAGES.glob("*/pyproject.toml")):
        project = tomllib.loads(file.read_text(encoding="utf-8"))["project"]
        extras = project.get("optional-dependencies", {}).values()
        for need in map(Requirement, chain(project["dependencies"], *extras)):
            floors = [clause.version for clause in need.specifier if clause.operator == ">="]
            if not floors:
                sys.exit(f"{project['name']} requires {need} with no minimum. Add one, with >=.")
            if not need.name.startswith("stepscope-"):
                yield canonicalize_name(need.name), floors[0]


if __name__ == "__main__":
    minimums: dict[str, str] = {}
    for name, version in declared_minimums():
        if minimums.setdefault(name, version) != version:
            sys.exit(
                f"The packages declare both {minimums[name]} and {version} as the minimum of "
                f"{name}. They are tested together, so declare the higher in each."
            )
    print(*(f"{name}=={version}" for name, version in sorted(minimums.items())), sep="\n")
