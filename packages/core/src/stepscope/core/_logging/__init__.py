"""Stepscope's loggers, and its hooks on the program's own logging."""
