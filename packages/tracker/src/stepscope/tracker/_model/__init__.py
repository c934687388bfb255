"""The data model: what tracking records, and how to describe it. It imports no torch."""
