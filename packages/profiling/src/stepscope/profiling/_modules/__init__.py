"""Ranges for each module of a PyTorch model. This imports torch, so it is imported on first use."""
