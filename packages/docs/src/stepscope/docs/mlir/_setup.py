"""Generating the pages before Sphinx looks for documents, and clearing away those that are gone."""

import glob
from pathlib import Path

from sphinx.application import Sphinx
from sphinx.builders.html import StandaloneHTMLBuilder
from sphinx.config import Config
from sphinx.environment import BuildEnvironment
from sphinx.util import logging
from sphinx.util.typing import ExtensionMetadata

from stepscope.docs._extension import metadata
from stepscope.docs.mlir._domain import MlirDomain
from stepscope.docs.mlir._inputs import find_inputs, read_inputs
from stepscope.docs.mlir._lexer import MlirLexer
from stepscope.docs.mlir._pages import FOLDER, INDEX_SUFFIX, PAGE_SUFFIX, source_files, synchronize
from stepscope.docs.mlir._parser import FILE_TYPE, TblgenParser

logger = logging.getLogger(__name__)

_SUFFIXES = (PAGE_SUFFIX, INDEX_SUFFIX)


def setup(app: Sphinx) -> ExtensionMetadata:
    """Load this part alone."""
    app.add_config_value("stepscope_mlir_sources", [], "", (list, tuple, str, type(Path())))
    app.add_domain(MlirDomain)
    app.add_lexer("mlir", MlirLexer)
    app.add_source_parser(TblgenParser)
    app.add_source_suffix(PAGE_SUFFIX, FILE_TYPE)
    app.add_source_suffix(INDEX_SUFFIX, "restructuredtext")
    app.connect("config-inited", _generate, priority=900)  # After `source_suffix` is complete.
    app.connect("env-updated", _remove_stale_output)
    return metadata()


def _generate(app: Sphinx, config: Config) -> None:
    root = Path(app.srcdir)
    inputs = find_inputs(config.stepscope_mlir_sources, Path(app.confdir))
    texts = read_inputs(inputs)
    # An input among the project's sources must not become a second, unmended page.
    inside = [file.relative_to(root).as_posix() for file in inputs if file.is_relative_to(root)]
    config.exclude_patterns = [*config.exclude_patterns, *map(glob.escape, inside)]
    hand_written = {
        name: file
        for name in ["index", *texts]
        for suffix in config.source_suffix
        if suffix not in _SUFFIXES
        and (file := root / FOLDER / (name + suffix)).exists()
        and file not in inputs
    }
    for name in sorted(hand_written.keys() & texts.keys()):
        logger.warning(
            f"{hand_written[name]} takes the place of the generated MLIR page {name}. "
            "Rename it to have both.",
            type="stepscope",
            subtype="mlir",
        )
    synchronize(root / FOLDER, source_files(texts, hand_written))


def _remove_stale_output(app: Sphinx, env: BuildEnvironment) -> None:
    """Sphinx leaves the output of a removed document where it is, to be published again."""
    ledger = Path(app.doctreedir, f"mlir-pages.{app.builder.name}")
    before = set(ledger.read_text(encoding="utf-8").split()) if ledger.exists() else set()
    for docname in before - env.found_docs:
        for file in _outputs(app, docname):
            file.unlink(missing_ok=True)
    pages = [name for name in env.found_docs if name.startswith(f"{FOLDER}/")]
    now = {name for name in pages if Path(env.doc2path(name)).suffix in _SUFFIXES}
    if now != before:
        ledger.write_text("\n".join(sorted(now)), encoding="utf-8")


def _outputs(app: Sphinx, docname: str) -> list[Path]:
    if isinstance(app.builder, StandaloneHTMLBuilder):
        ending = app.config.html_sourcelink_suffix
        copies = [Path(app.outdir, "_sources", docname + suffix + ending) for suffix in _SUFFIXES]
        return [Path(app.builder.get_outfilename(docname)), *copies]
    suffix = getattr(app.builder, "out_suffix", None)
    return [Path(app.outdir, docname + suffix)] if suffix else []
