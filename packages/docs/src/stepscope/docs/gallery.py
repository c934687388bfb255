"""Lets a sphinx-gallery example declare what it needs, and shows it unrun where that is missing."""

import ast
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.environment import BuildEnvironment
from sphinx.errors import ConfigError
from sphinx.util import logging
from sphinx.util.typing import ExtensionMetadata

from stepscope.docs import _extension, _needs

__all__ = ["setup"]

_logger = logging.getLogger(__name__)

_DECLARATION = re.compile(rb"^[ \t]*#[ \t]*sphinx_gallery_requires[ \t]*=(.*)", re.MULTILINE)
_KEY = "stepscope_missing"


def setup(app: Sphinx) -> ExtensionMetadata:
    """Load this part alone. It acts only if `sphinx_gallery.gen_gallery` is loaded too."""
    app.add_config_value("stepscope_gallery_available", {}, "", dict)
    app.connect("config-inited", _hold_back_examples)
    return _extension.metadata()


def _hold_back_examples(app: Sphinx, config: Config) -> None:
    if "sphinx_gallery.gen_gallery" not in app.extensions:
        return
    gallery, known = config.sphinx_gallery_conf, config.stepscope_gallery_available
    has = functools.cache(lambda need: known[need] if need in known else _needs.is_available(need))
    notes, held_back = {}, []
    for example, docname in _examples(Path(app.srcdir), gallery):
        if missing := _missing(example, has):
            notes[docname] = " and ".join("a GPU" if n.lower() == "gpu" else n for n in missing)
            held_back += [os.path.normpath(example), str(example.resolve())]
            _logger.info(f"not running {example.name}, which needs {notes[docname]}")
    if held_back:
        gallery["filename_pattern"] = _excluding(gallery["filename_pattern"], held_back)
    app.connect("env-get-outdated", functools.partial(_outdated, notes))
    app.connect("doctree-read", functools.partial(_add_note, notes))


def _examples(root: Path, gallery: Mapping[str, Any]) -> Iterator[tuple[Path, str]]:
    """Each script, with the name of the page that sphinx-gallery makes of it."""
    sources, targets = (
        folders if isinstance(folders, list | tuple) else [folders]
        for folders in (gallery["examples_dirs"], gallery["gallery_dirs"])
    )
    for source, target in zip(sources, targets, strict=False):
        for example in sorted((root / source).rglob("*.py")):
            page = root / target / example.relative_to(root / source).with_suffix("")
            if not re.search(gallery["ignore_pattern"], os.path.normpath(example)):
                yield example, Path(os.path.relpath(page, root)).as_posix()


def _missing(example: Path, has: Callable[[str], bool]) -> list[str]:
    missing = []
    for declaration in _DECLARATION.findall(example.read_bytes()):
        text = declaration.decode(errors="replace").strip()
        try:
            needs = ast.literal_eval(text)
            missing += [n for n in ([needs] if isinstance(needs, str) else needs) if not has(n)]
        except (SyntaxError, ValueError, TypeError, AttributeError):
            raise ConfigError(
                f"{example} has sphinx_gallery_requires = {text}. "
                'Write a list of quoted names on one line, like ["gpu", "triton>=3.2"].'
            ) from None
    return missing


def _excluding(pattern: str, paths: Iterable[str]) -> str:
    """A pattern that finds what `pattern` finds, except in `paths`."""
    rest = re.sub(r"^(\(\?[a-zA-Z]+\))*", "", pattern)
    flags = pattern.removesuffix(rest)  # They must stay at the front.
    return rf"{flags}\A(?!(?:{'|'.join(map(re.escape, paths))})\Z).*?(?:{rest})"


def _outdated(
    notes: Mapping[str, str], app: Sphinx, env: BuildEnvironment, *_: object
) -> list[str]:
    return [n for n in env.found_docs if env.metadata.get(n, {}).get(_KEY) != notes.get(n)]


def _add_note(notes: Mapping[str, str], app: Sphinx, doctree: nodes.document) -> None:
    if missing := notes.get(app.env.docname):
        app.env.metadata[app.env.docname][_KEY] = missing
        text = f"This example was not run for this build of the documentation. It needs {missing}."
        section = doctree.next_node(nodes.section) or doctree
        section.insert(1, nodes.note("", nodes.paragraph(text, text)))
