"""One module or folder for each library that is watched. registry.py lists their hooks."""
