"""Building one ref, in a checkout and an environment of its own."""

import hashlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from stepscope.core import StepscopeError
from stepscope.docs._git import git, origin
from stepscope.docs._versions._environment import LINES_SHOWN, Environment
from stepscope.docs._versions._plan import make_plan
from stepscope.docs._versions._refs import Ref
from stepscope.docs._versions._requirements import project_names


@dataclass(frozen=True)
class Recipe:
    """How every ref is built. `source` is the folder of conf.py within the repository."""

    source: str
    install: tuple[str, ...]
    sphinx_options: tuple[str, ...]

    def fingerprint(self) -> str:
        """A digest, since it is stored in the site and an index's address may hold a token."""
        text = repr((self.source, self.install, self.sphinx_options))
        return hashlib.sha256(text.encode()).hexdigest()


def build(repository: Path, ref: Ref, recipe: Recipe, output: Path) -> list[str]:
    """Write the ref's HTML to `output`. Returns our notes, and the first of Sphinx's warnings."""
    with tempfile.TemporaryDirectory(prefix="stepscope-docs-") as name:
        scratch = Path(name).resolve()
        checkout, warnings = scratch / "checkout", scratch / "warnings"
        _check_out(repository, ref, checkout)
        notes: list[str] = []
        try:
            plan = make_plan(checkout, recipe.source, recipe.install, notes)
            environment = Environment(scratch, ref.name, notes)
            environment.create(checkout, plan, own=project_names(checkout, plan.source))
            quiet = "-q", "--no-color", "-w", warnings, "-d", scratch / "doctrees"
            environment.run_sphinx(plan, *quiet, *recipe.sphinx_options, plan.source, output)
        except StepscopeError as error:  # What was ignored may be the cause.
            raise StepscopeError("\n  ".join([str(error), *notes])) from None
        text = warnings.read_text(encoding="utf-8", errors="replace")
        lines = text.replace(f"{checkout}{os.sep}", "").splitlines()
        return notes + [line for line in lines if line][:LINES_SHOWN]


def _check_out(repository: Path, ref: Ref, checkout: Path) -> None:
    """A clone, not an archive: versions from tags, and source links, both ask git."""
    git(repository, "clone", "--quiet", "--shared", "--no-checkout", repository, checkout)
    git(checkout, "fetch", "--quiet", "--update-shallow", "origin", ref.path)
    git(checkout, "checkout", "--quiet", "--detach", ref.commit)
    if address := origin(repository):
        git(checkout, "config", "remote.origin.url", address)
