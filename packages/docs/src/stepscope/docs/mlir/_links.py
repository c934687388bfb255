"""Links in descriptions, most of which were written for MLIR's own web site."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath
from urllib.parse import unquote

from docutils import nodes
from sphinx import addnodes

LINK_ROLE = "link"

_SITE = "https://mlir.llvm.org/docs/"
_GUIDES = {
    "Bufferization": "Bufferization",
    "Canonicalization": "Canonicalization",
    "DataLayout": "DataLayout",
    "DialectConversion": "DialectConversion",
    "Interfaces": "Interfaces",
    "LangRef": "LangRef",
    "PassManagement": "PassManagement",
    "Rationale": "Rationale/Rationale",
    "SymbolsAndSymbolTables": "SymbolsAndSymbolTables",
    "Traits": "Traits",
}


def link(address: str, content: Sequence[nodes.Node]) -> nodes.Element:
    """A link out, or one that the domain resolves once it knows all the generated pages."""
    if re.match(r"(https?|ftp|mailto):", address, re.IGNORECASE):
        return nodes.reference("", "", *content, refuri=address)
    path, _, anchor = unquote(address).partition("#")
    page = PurePosixPath(path).stem
    if page in _GUIDES:
        address = f"{_SITE}{_GUIDES[page]}/" + (f"#{anchor}" if anchor else "")
        return nodes.reference("", "", *content, refuri=address)
    return addnodes.pending_xref(
        "",
        nodes.inline("", "", *content),
        refdomain="mlir",
        reftype=LINK_ROLE,
        reftarget=page,
        refanchor=anchor,
    )
