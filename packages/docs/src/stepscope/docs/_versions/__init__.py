"""Versioned sites: choosing refs, building each apart, and joining the results."""
