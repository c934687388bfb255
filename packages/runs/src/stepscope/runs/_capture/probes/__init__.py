"""One file for each measurement besides steps and stacks. registry.py lists them."""
