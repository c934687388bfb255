"""From a recording to plain data. All that a report reads from files, clocks and /proc is here."""
