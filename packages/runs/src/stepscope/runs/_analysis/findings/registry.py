"""Every detector. Fatal findings are reported in this order, and the rest by the time they cost."""

from stepscope.runs._analysis.findings import (
    crash,
    hang,
    hot_spot,
    input_bound,
    memory_growth,
    non_finite,
    recompiles,
    stall,
    straggler,
)

DETECTORS = [
    hang.DETECTOR,
    crash.DETECTOR,
    non_finite.DETECTOR,
    straggler.DETECTOR,
    stall.DETECTOR,
    input_bound.DETECTOR,
    hot_spot.DETECTOR,
    recompiles.DETECTOR,
    memory_growth.DETECTOR,
]
