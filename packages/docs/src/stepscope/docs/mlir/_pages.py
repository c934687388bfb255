"""The source files under `dialects/`.

They have suffixes of their own. That marks them as generated, so no other file is ever touched,
and lets a project read them without making pages of all its Markdown.
"""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from stepscope.docs.mlir._outline import Outline, outline

FOLDER = "dialects"
PAGE_SUFFIX = ".mlirdoc"
INDEX_SUFFIX = ".mlirdoc-index"

_NOTICE = "Generated from stepscope_mlir_sources. Edits here are lost."
_GROUPS = ("Dialects", "Operations", "Passes", "Types and attributes", "Other")


def source_files(texts: Mapping[str, str], hand_written: Collection[str]) -> dict[str, str]:
    """The content of each file to generate, by file name. Hand-written pages keep their places."""
    outlines = {name: outline(text) for name, text in texts.items()}
    files = {
        name + PAGE_SUFFIX: f"<!-- {_NOTICE} -->\n"
        + ("" if outlines[name].title else f"# {_escaped(name)}\n\n")
        + text
        for name, text in texts.items()
        if name not in hand_written
    }
    if texts and "index" not in hand_written:
        files["index" + INDEX_SUFFIX] = _index(outlines)
    return files


def synchronize(folder: Path, files: Mapping[str, str]) -> None:
    """Write only what differs, since Sphinx reads again whatever has a new date."""
    for old in [*folder.glob(f"*{PAGE_SUFFIX}"), *folder.glob(f"*{INDEX_SUFFIX}")]:
        if old.name not in files:
            old.unlink()
    for name, text in files.items():
        file, content = folder / name, text.encode()
        if not file.exists() or file.read_bytes() != content:
            folder.mkdir(exist_ok=True)
            file.write_bytes(content)


def _escaped(name: str) -> str:
    return name.replace("_", r"\_")


def _index(outlines: Mapping[str, Outline]) -> str:
    def title(name: str) -> str:
        return re.sub(r"['`]", "", outlines[name].title or name).casefold()

    lines = [f".. {_NOTICE}", "", "MLIR reference", "=============="]
    for group in _GROUPS:
        names = [name for name, found in outlines.items() if _group(name, found) == group]
        if names:
            lines += ["", group, "-" * len(group), "", ".. toctree::", "   :maxdepth: 1", ""]
            lines += [f"   /{FOLDER}/{name}" for name in sorted(sorted(names), key=title)]
    return "\n".join(lines) + "\n"


def _group(name: str, found: Outline) -> str:
    kinds = {part.kind for part in found.parts}
    if found.dialect or name.endswith("Dialect"):
        return "Dialects"
    if "op" in kinds or name.endswith("Ops"):
        return "Operations"
    if "pass" in kinds or name.endswith("Passes"):
        return "Passes"
    return "Types and attributes" if kinds & {"type", "attr"} else "Other"
