"""What joins the versions: the menu, the notices, pydata's switcher and the redirect.

Pages get only a script tag. The list of versions is in that one script, so a new release reaches
the menus and notices of old ones without a rebuild, whatever their conf.py loads.
"""

import html
import json
from collections.abc import Collection, Mapping
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from stepscope.docs._versions._refs import Ref, front_page, in_menu_order, newest_releases

FILES = ("index.html", "versions.js", "switcher.json")

_REDIRECT = """\
<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>{name}</title>
<meta http-equiv="refresh" content="0; url={address}">
<link rel="canonical" href="{address}">
<a href="{address}">Go to {name}</a>
</html>
"""


def add_menu(folder: Path, ref: Ref) -> None:
    """Make each page of a freshly built version load the site's script."""
    for page in folder.rglob("*.html"):
        path = page.relative_to(folder)
        if path.parts[0] not in {"_static", "_downloads"}:
            tag = (
                f'<script defer src="{"../" * len(path.parts)}versions.js" '
                f'data-folder="{quote(ref.folder)}" data-page="{quote(path.as_posix())}"></script>'
            )
            page.write_bytes(page.read_bytes().replace(b"</head>", f"{tag}\n</head>".encode(), 1))


def navigation(refs: Collection[Ref], base_url: str) -> dict[str, str]:
    """The content of each file at the root of the site."""
    ordered, front, newest = in_menu_order(refs), front_page(refs), newest_releases(refs)
    menu = [
        {"name": ref.name, "folder": quote(ref.folder), "notice": _notice(ref, front, newest)}
        for ref in ordered
    ]
    switcher = [
        {
            "name": ref.name,
            "version": ref.name,
            "url": f"{base_url.rstrip('/')}/{quote(ref.folder)}/",
            "preferred": ref == front,
        }
        for ref in ordered
    ]
    script = files(__package__).joinpath("menu.js").read_text(encoding="utf-8")
    address = f"{quote(front.folder)}/index.html"
    return {
        "index.html": _REDIRECT.format(name=html.escape(front.name), address=address),
        "versions.js": script.replace("/* versions */ []", json.dumps(menu)),
        "switcher.json": json.dumps(switcher, indent=1) + "\n",
        ".nojekyll": "",  # Without it, GitHub Pages drops `_static`.
    }


def _notice(ref: Ref, front: Ref, newest: Mapping[str, Ref]) -> dict[str, str] | None:
    better = newest.get(ref.release[0], front) if ref.release else front
    if better == ref or not newest:
        return None
    if not ref.is_tag:
        what = "a development version"
    elif not ref.release:
        what = "which is not a release"
    elif better.release and ref.release[0] == better.release[0] and ref.release < better.release:
        what = "an old version"
    else:
        what = "a pre-release"
    return {"text": f"This page is for {ref.name}, {what}.", "newest": quote(better.folder)}
