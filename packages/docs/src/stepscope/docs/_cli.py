"""The `stepscope-docs` command."""

import shlex
from pathlib import Path

import click

from stepscope.core import StepscopeError
from stepscope.docs._git import git
from stepscope.docs._versions._build import Recipe, build
from stepscope.docs._versions._refs import Ref, choose_refs
from stepscope.docs._versions._site import Site


@click.group()
def main() -> None:
    """Tools for Sphinx documentation."""


@main.command()
@click.argument(
    "source", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path)
)
@click.argument("output", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.argument("sphinx_options", nargs=-1, metavar="[-- SPHINX_OPTIONS]")
@click.option("--tags", multiple=True, metavar="GLOB", help="Tags to build. May be repeated.")
@click.option(
    "--branches", multiple=True, metavar="GLOB", help="Branches to build. May be repeated."
)
@click.option(
    "--install",
    multiple=True,
    metavar="ARGUMENTS",
    help="What to give `uv pip install` in each checkout, like './python[docs]'. May be repeated."
    " By default, what its .readthedocs.yaml says, or else its projects and docs requirements.",
)
@click.option(
    "--base-url",
    default="/",
    show_default=True,
    metavar="URL",
    help="Where the site is served, for switcher.json.",
)
def versions(
    source: Path,
    output: Path,
    sphinx_options: tuple[str, ...],
    tags: tuple[str, ...],
    branches: tuple[str, ...],
    install: tuple[str, ...],
    base_url: str,
) -> None:
    """Build the docs in SOURCE for several tags and branches, as one site in OUTPUT.

    SOURCE is the folder of conf.py, in a git repository. With neither --tags nor --branches, this
    builds every tag that ends in a version, and the current branch.
    """
    try:
        arguments = tuple(word for text in install for word in shlex.split(text))
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--install") from None
    try:
        repository = Path(git(source, "rev-parse", "--show-toplevel")).resolve()
        recipe = Recipe(source.relative_to(repository).as_posix(), arguments, sphinx_options)
        refs, site, failed = choose_refs(repository, tags, branches), Site(output), []
        for ref in refs:
            try:
                click.echo(f"{ref.name}: {_update(site, repository, ref, recipe)}")
            except (StepscopeError, OSError) as error:
                failed.append(ref.name)
                click.echo(f"{ref.name}: FAILED. {error}", err=True)
        site.write_navigation(base_url)
    except (StepscopeError, OSError) as error:
        raise click.ClickException(str(error)) from None
    if failed:
        raise click.ClickException(f"{len(failed)} of {len(refs)} failed: {', '.join(failed)}")


def _update(site: Site, repository: Path, ref: Ref, recipe: Recipe) -> str:
    if site.is_current(ref, recipe.fingerprint()):
        return "unchanged"
    with site.replacing(ref, recipe.fingerprint()) as folder:
        warnings = build(repository, ref, recipe, folder)
    return "\n  ".join(["built, with warnings:", *warnings]) if warnings else "built"
