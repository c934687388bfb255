"""One module for each kind of finding: pure functions from a `Run` to findings."""
