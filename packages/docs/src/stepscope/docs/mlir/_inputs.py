"""Finding and reading the files that `stepscope_mlir_sources` names, and naming their pages."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from sphinx.errors import ConfigError


def find_inputs(sources: object, confdir: Path) -> list[Path]:
    """Every Markdown file in or under the sources, each of which must have at least one."""
    listed = sources if isinstance(sources, list | tuple) else [sources]
    files: set[Path] = set()
    for source in listed:
        if not isinstance(source, str | os.PathLike):
            raise ConfigError(f"stepscope_mlir_sources must list folders or globs, not {source!r}.")
        found = _markdown_in(os.path.expanduser(source), confdir)
        if not found:
            raise ConfigError(
                f"stepscope_mlir_sources has {os.fspath(source)!r}, but no Markdown file matches "
                f"{os.path.normpath(confdir / source)}. Run mlir-tblgen first (with CMake, build "
                "the target mlir-doc), or correct the path, which is relative to conf.py."
            )
        files.update(found)
    return sorted(files)


def _markdown_in(source: str, confdir: Path) -> list[Path]:
    literal = (confdir / source).exists()
    matches = [source] if literal else glob.glob(source, root_dir=confdir, recursive=True)
    paths = [Path(os.path.normpath(confdir / match)) for match in matches]
    files = [file for path in paths for file in (path.rglob("*") if path.is_dir() else [path])]
    return [file for file in files if file.suffix.lower() == ".md" and file.is_file()]


def read_inputs(files: Iterable[Path]) -> dict[str, str]:
    """The text of each file, by the name of its page. Copies in two build folders count once."""
    unique: dict[tuple[str, str], Path] = {}
    for file in files:
        try:
            unique.setdefault((file.name, file.read_text(encoding="utf-8-sig")), file)
        except (OSError, UnicodeError) as error:
            raise ConfigError(f"cannot read the MLIR source {file} as UTF-8: {error}") from None
    names = _page_names(list(unique.values()))
    return {names[file]: text for (_, text), file in unique.items()}


def _page_names(files: list[Path]) -> dict[Path, str]:
    """A file's stem, after as many of its folders as it takes to tell it from its namesakes."""
    depths = dict.fromkeys(files, 1)
    while True:
        names = {
            file: re.sub(r"[^\w.-]", "_", "-".join(file.with_suffix("").parts[-depth:]))
            for file, depth in depths.items()
        }
        uses = Counter(name.casefold() for name in ["index", *names.values()])
        clashing = [file for file, name in names.items() if uses[name.casefold()] > 1]
        if not clashing:
            return names
        if all(depths[file] >= len(file.parts) for file in clashing):
            listed = " and ".join(map(str, clashing))
            raise ConfigError(f"the MLIR sources {listed} would be one page. Rename one of them.")
        for file in clashing:
            depths[file] += 1
