"""How one ref is to be built: from the command's options, its config, and the usual places."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stepscope.core import StepscopeError
from stepscope.docs._versions._readthedocs import Config, read_config
from stepscope.docs._versions._requirements import default_install
from stepscope.docs._versions._settings import Setting

_USUAL_SOURCES = ("docs", "doc", "docs/source", "doc/source")
_FILE_OPTIONS = ("-r", "--requirement", "--requirements")


@dataclass(frozen=True)
class Plan:
    """`installs` has the arguments of each `uv pip install`, and `source` holds conf.py."""

    source: Path
    python: Setting | None
    installs: list[list[str]]
    like_read_the_docs: bool


def make_plan(checkout: Path, folder: str, install: Sequence[str], notes: list[str]) -> Plan:
    """`folder` and `install` are the command's. What the user should know is added to `notes`."""
    given, lacking = _without_missing_files(checkout, install)
    notes += [f"It has no {name}, so its own requirements are installed." for name in lacking]
    uses_own = not install or bool(lacking)
    config = Config()
    if uses_own:
        try:
            config = read_config(checkout, checkout / folder)
        except StepscopeError as error:
            raise StepscopeError(f"{error}\n  With --install, the file is not read.") from None
    notes += config.notes

    source = _find_source(checkout, folder, config)
    if source != checkout / folder:
        notes.append(f"It has no {folder}/conf.py, so {source.relative_to(checkout)} is built.")
    usual = default_install(checkout, source) if uses_own and not config.is_complete else []
    installs = [arguments for arguments in (*config.installs, usual, given) if arguments]
    return Plan(source, config.python, installs, bool(config.installs or config.python))


def _find_source(checkout: Path, folder: str, config: Config) -> Path:
    for source in (checkout / folder, config.source, *(checkout / name for name in _USUAL_SOURCES)):
        if source is not None and (source / "conf.py").exists():
            return source
    raise StepscopeError(f"It has no {folder}/conf.py. Leave it out with --tags and --branches.")


def _without_missing_files(checkout: Path, install: Sequence[str]) -> tuple[list[str], list[str]]:
    """The arguments, less each `-r FILE` that this ref lacks; and those files."""
    kept: list[str] = []
    lacking = []
    for word in install:
        is_file = kept and kept[-1] in _FILE_OPTIONS and "://" not in word
        if is_file and not (checkout / word).exists():
            kept.pop()
            lacking.append(word)
        else:
            kept.append(word)
    # Options such as an index are of no use with nothing left to install.
    return ([] if lacking and all(word.startswith("-") for word in kept) else kept), lacking
