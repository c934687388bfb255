"""The output folder: a folder for each version, and a record of what each was built from."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from stepscope.core import StepscopeError
from stepscope.docs._versions._navigation import FILES, add_menu, navigation
from stepscope.docs._versions._refs import Ref

_RECORD = ".stepscope-versions.json"


class Site:
    """A version stays on the site until its folder is deleted. Others' files are never replaced."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._built: dict[str, tuple[Ref, str]] = {}
        if (root / _RECORD).exists():
            self._read_record()
        elif taken := [name for name in FILES if (root / name).exists()]:
            raise StepscopeError(
                f"{root} has a {taken[0]} that this command did not write. Choose another folder."
            )

    def is_current(self, ref: Ref, fingerprint: str) -> bool:
        """Whether the site has this commit of `ref`, built in this way."""
        built, recipe = self._built.get(ref.folder, (None, ""))
        return bool(
            built and _same(built, ref) and (built.commit, recipe) == (ref.commit, fingerprint)
        )

    @contextmanager
    def replacing(self, ref: Ref, fingerprint: str) -> Iterator[Path]:
        """A folder to build in. It replaces the earlier build only if the block succeeds."""
        target = self._root / ref.folder
        earlier, _ = self._built.get(ref.folder, (None, ""))
        if earlier and not _same(earlier, ref):
            raise StepscopeError(
                f"Its folder {target} is taken by {earlier.path}. "
                "Delete the folder, or leave one of the two out."
            )
        if not earlier and (target.exists() or ref.folder in FILES):
            raise StepscopeError(
                f"{target} is not a version that this command built. Move it away."
            )
        self._root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".building-", dir=self._root) as staging:
            fresh = Path(staging, "new")
            yield fresh
            add_menu(fresh, ref)
            self._built[ref.folder] = ref, fingerprint
            if target.exists():
                target.rename(Path(staging, "old"))
            fresh.rename(target)
            self._write_record(Path(staging, "record"))

    def write_navigation(self, base_url: str) -> None:
        """Write the menu, the switcher and the redirect, for every version on the site."""
        if refs := [ref for ref, _ in self._built.values()]:
            for name, text in navigation(refs, base_url).items():
                (self._root / name).write_text(text, encoding="utf-8")

    def _read_record(self) -> None:
        file = self._root / _RECORD
        try:
            for entry in json.loads(file.read_bytes())["versions"]:
                ref = Ref(**entry["ref"])
                if (self._root / ref.folder).is_dir():
                    self._built[ref.folder] = ref, entry["recipe"]
        except (ValueError, LookupError, TypeError) as error:
            raise StepscopeError(
                f"{file} is damaged ({error!r}). Restore it, or build into an empty folder."
            ) from None

    def _write_record(self, draft: Path) -> None:
        versions = [{"ref": asdict(ref), "recipe": recipe} for ref, recipe in self._built.values()]
        draft.write_text(json.dumps({"versions": versions}, indent=1), encoding="utf-8")
        draft.replace(self._root / _RECORD)


def _same(one: Ref, other: Ref) -> bool:
    """A branch is the same whether it was found locally or on the remote."""
    return (one.name, one.is_tag) == (other.name, other.is_tag)
