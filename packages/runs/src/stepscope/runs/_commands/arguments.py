"""Kinds of argument that several commands take."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from stepscope.core import StepscopeError


class FiniteFloat(click.FloatRange):
    """A number in a range, which is neither NaN nor infinite."""

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        number = float(super().convert(value, param, ctx))
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


def or_latest(directories: Sequence[str]) -> Sequence[str]:
    if directories:
        return directories
    manifests = list(Path("stepscope-runs").glob("*/recording.json"))
    if not manifests:
        raise StepscopeError("there is no run in ./stepscope-runs: name a recording's directory")
    return [str(max(manifests, key=lambda path: path.stat().st_mtime_ns).parent)]
