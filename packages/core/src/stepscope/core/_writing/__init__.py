"""Writing a recording from the process that is being recorded."""
