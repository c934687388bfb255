"""Releases the packages that have changed, each at its own next version. It never uploads."""
