"""One file for each kind of finding. registry.py lists them."""
