"""Sphinx settings for the manual: `sphinx-build -W docs docs/_build/html`."""

import re

project = "Stepscope"
copyright = "The Stepscope authors"

extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.napoleon",
    "sphinx_gallery.gen_gallery",
    "stepscope.docs",
]
exclude_patterns = ["_build", "examples"]

myst_enable_extensions = ["colon_fence", "deflist"]
myst_heading_anchors = 4

autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
napoleon_use_ivar = True
default_role = "code"  # Docstrings quote code with single backticks.

sphinx_gallery_conf = {
    "examples_dirs": "examples",
    "gallery_dirs": "gallery",
    "filename_pattern": r"\.py$",
    "within_subsection_order": "FileNameSortKey",
    "remove_config_comments": True,
    "download_all_examples": False,
    "write_computation_times": False,
}

html_theme = "sphinx_rtd_theme"
html_title = project
html_static_path = ["_static"]
html_css_files = ["manual.css"]


def hide_private_constructor(app, kind, name, obj, options, signature, returns):
    """A class that only Stepscope constructs has arguments that start with an underscore."""
    return ("", None) if kind == "class" and re.match(r"\((\*, )?_", signature or "") else None


def hide_field_numbers(app, kind, name, obj, options, lines):
    if lines and lines[0].startswith("Alias for field number"):
        lines.clear()


def setup(app):
    app.connect("autodoc-process-docstring", hide_field_numbers)
    app.connect("autodoc-process-signature", hide_private_constructor)
