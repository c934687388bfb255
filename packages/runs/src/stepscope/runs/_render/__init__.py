"""Reports as text, as a page and as a live view."""
