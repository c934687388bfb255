"""Lending Sphinx, its themes and its extensions to a ref's environment, and nothing else.

Old refs rarely list all that their docs need. Putting this whole environment on their path would
supply that, but would also offer them today's code.
"""

import functools
from collections.abc import Collection, Iterator
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

import stepscope.core
import stepscope.docs

OWN_DISTRIBUTIONS = frozenset({"stepscope-core", "stepscope-docs"})


def lend_toolchain(
    site_packages: Path, folder: Path, python: str, withheld: Collection[str]
) -> None:
    """Fill `folder` with links, and put it on the path after all that the ref installed."""
    (folder / "stepscope").mkdir(parents=True)
    for package in (stepscope.core, stepscope.docs):
        if package.__name__.replace(".", "-") not in withheld:
            (folder / package.__name__.replace(".", "/")).symlink_to(package.__path__[0])
    for distribution in _lacking(site_packages, withheld).values():
        for entry in _top_level(distribution) if _runs_on(distribution, python) else ():
            if not (folder / entry).is_symlink():
                (folder / entry).symlink_to(str(distribution.locate_file(entry)))
    (site_packages / "zz-docs-toolchain.pth").write_text(f"{folder}\n", encoding="utf-8")


def unlendable(site_packages: Path, python: str, withheld: Collection[str]) -> list[str]:
    """Sphinx and Read the Docs' theme, if the ref lacks them and its `python` cannot run ours."""
    lacking = _lacking(site_packages, withheld)
    tools = (name for name in ("sphinx", "sphinx-rtd-theme") if name in lacking)
    return [name for name in tools if not _runs_on(lacking[name], python)]


def installed(site_packages: Path) -> dict[str, str]:
    """The version of each distribution there."""
    return {_name(found): found.version for found in distributions(path=[str(site_packages)])}


def _lacking(site_packages: Path, withheld: Collection[str]) -> dict[str, Distribution]:
    present = {*installed(site_packages), *withheld}
    return {name: found for name, found in _toolchain().items() if name not in present}


def _runs_on(distribution: Distribution, python: str) -> bool:
    try:
        return python in SpecifierSet(
            ",".join(distribution.metadata.get_all("Requires-Python", []))
        )
    except InvalidSpecifier:
        return True


@functools.cache
def _toolchain() -> dict[str, Distribution]:
    """Sphinx, what depends on it, and all that those and our own extensions depend on."""
    here = {_name(found): found for found in reversed(list(distributions()))}
    needs = {name: set(_dependencies(found)) for name, found in here.items()}
    wanted = ["sphinx", "markdown-it-py", "packaging"]
    wanted += [name for name in here if "sphinx" in needs[name] or name.startswith("sphinx")]
    chosen = {}
    while wanted:
        name = wanted.pop()
        if name in here and name not in chosen and name.partition("-")[0] != "stepscope":
            chosen[name] = here[name]
            wanted += needs[name]
    return chosen


def _name(distribution: Distribution) -> str:
    return canonicalize_name(distribution.name or "")


def _dependencies(distribution: Distribution) -> Iterator[str]:
    for text in distribution.requires or ():
        if "extra ==" in text:
            continue
        try:
            yield canonicalize_name(Requirement(text).name)
        except InvalidRequirement:
            continue


def _top_level(distribution: Distribution) -> set[str]:
    """Without `.pth` files, which is how an editable install points at a working tree."""
    entries = {file.parts[0] for file in distribution.files or ()} - {"..", "__pycache__"}
    return {entry for entry in entries if not entry.endswith(".pth")}
