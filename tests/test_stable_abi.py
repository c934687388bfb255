"""An extension that is built on a new Python must run on 3.11."""

import re
from pathlib import Path

import pytest

SOURCES = sorted(Path(__file__).parents[1].glob("packages/*/native/*.[ch]"))


@pytest.mark.parametrize(
    ("pattern", "why"),
    [
        (r"Py_RETURN_", "from 3.12 it takes no reference, so on 3.11 None would be freed"),
        (r'"[\w()|]*[syz]#', "from 3.13 it calls a function that refuses # on 3.11 and 3.12"),
    ],
)
def test_no_source_uses_what_new_headers_compile_differently(pattern, why):
    assert SOURCES
    assert [path.name for path in SOURCES if re.search(pattern, path.read_text("utf-8"))] == [], why
