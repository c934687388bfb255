"""Sampling stacks, and reducing them to what a diagnosis needs."""
