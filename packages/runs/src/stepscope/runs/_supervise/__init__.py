"""The parent of a watched command."""
