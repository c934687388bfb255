"""From a recording to a report. Nothing here imports torch."""
