"""Pure functions from a loaded run to its report. Nothing here reads a file or a clock."""
