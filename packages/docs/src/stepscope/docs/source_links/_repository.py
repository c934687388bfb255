"""The address of a local file's lines on the site that hosts its repository."""

import functools
import hashlib
import re
from collections import defaultdict
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from stepscope.docs._git import git

_REMOTE = re.compile(
    r"""
    (?: (?P<web>https?)://(?:[^/]*@)?(?P<site>[^/]+)/       # A token may stand before the host.
      | [\w+]+://(?:[^/]*@)?(?P<ssh>[^/:]+)(?::\d+)?/
      | (?:[^/]*@)?(?P<scp>[^/:]+):/? )
    (?P<project>.+?)(?:\.git)?/?
    """,
    re.VERBOSE,
)


def link_template(remote: str) -> str | None:
    """The form of a link into a GitHub or GitLab repository, given any address that git takes."""
    if match := _REMOTE.fullmatch(remote):
        host = match["site"] or match["ssh"] or match["scp"]
        project = f"{match['web'] or 'https'}://{host}/{match['project']}"
        if "gitlab" in host.lower():
            return project + "/-/blob/{commit}/{path}#L{first}-{last}"
        if "github" in host.lower():
            return project + "/blob/{commit}/{path}#L{first}-L{last}"
    return None


class Repository:
    """The commit that is checked out around `folder`. Raises `GitError` if there is none."""

    def __init__(self, folder: Path, template: str) -> None:
        root, self.commit = git(folder, "rev-parse", "--show-toplevel", "HEAD").rsplit("\n", 1)
        self.template = template
        self._root = Path(root).resolve()
        self._place = functools.cache(self._find_place)

    def link(self, file: str, first: int, last: int) -> str | None:
        """None if the commit lacks the file. A file edited since then is linked without lines."""
        path, unchanged = self._place(file)
        if path is None:
            return None
        template = self.template if unchanged else self.template.partition("#")[0]
        return template.format(commit=self.commit, path=path, first=first, last=last)

    @functools.cached_property
    def _blobs(self) -> dict[str, dict[str, str]]:
        """For each file name, the paths that end in it, with the ids of their contents."""
        blobs: dict[str, dict[str, str]] = defaultdict(dict)
        for entry in git(self._root, "ls-tree", "-rz", self.commit).split("\0")[:-1]:
            facts, _, path = entry.partition("\t")
            blobs[path.rpartition("/")[2]][path] = facts.split()[2]
        return blobs

    def _find_place(self, name: str) -> tuple[str | None, bool]:
        """Going by content finds an installed copy, and proves that its lines are the commit's."""
        file = Path(name).resolve()
        namesakes = self._blobs.get(file.name, {})
        ids = self._ids(file.read_bytes()) if namesakes else set()
        if file.is_relative_to(self._root):
            path = file.relative_to(self._root).as_posix()
            if path in namesakes:
                return quote(path), namesakes[path] in ids
        copies = [path for path, blob in namesakes.items() if blob in ids]
        if not copies:
            return None, False
        return quote(max(copies, key=lambda path: _shared_ending(path, file))), True

    def _ids(self, content: bytes) -> set[str]:
        """Git's ids for the content, with and without the line endings of a Windows checkout."""
        algorithm = "sha1" if len(self.commit) == 40 else "sha256"
        return {
            hashlib.new(
                algorithm, b"blob %d\0%b" % (len(form), form), usedforsecurity=False
            ).hexdigest()
            for form in (content, content.replace(b"\r\n", b"\n"))
        }


def _shared_ending(path: str, file: Path) -> int:
    parts = PurePosixPath(path).parts
    return sum(parts[start:] == file.parts[start - len(parts) :] for start in range(len(parts)))
