"""Watching a training run from inside it. The `stepscope` command does so from outside."""

from stepscope.runs._monitor import monitor, step

__all__ = ["monitor", "step"]
