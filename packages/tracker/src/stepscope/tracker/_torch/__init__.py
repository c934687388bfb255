"""All that touches torch. It is imported when tracking first starts, and no sooner."""
