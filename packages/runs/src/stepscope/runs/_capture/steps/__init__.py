"""Boundaries in, steps out. Nothing here reads a clock or a file, or knows of any framework."""
