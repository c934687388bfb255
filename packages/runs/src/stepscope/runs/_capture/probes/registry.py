"""Every probe. Those that listen to the same boundary from their start are called in this order."""

from stepscope.runs._capture.probes.collectives import CollectivesProbe
from stepscope.runs._capture.probes.device import DeviceProbe
from stepscope.runs._capture.probes.fatal_signals import FatalSignalProbe
from stepscope.runs._capture.probes.loader import LoaderProbe
from stepscope.runs._capture.probes.loop import LoopProbe
from stepscope.runs._capture.probes.loss import LossProbe
from stepscope.runs._capture.probes.memory import MemoryProbe
from stepscope.runs._capture.probes.nan_search import NanSearchProbe
from stepscope.runs._capture.probes.nvtx import NvtxProbe
from stepscope.runs._capture.probes.probe import Probe
from stepscope.runs._capture.probes.run_queue import RunQueueProbe
from stepscope.runs._capture.probes.setup import SetupProbe

PROBES: list[type[Probe]] = [
    FatalSignalProbe,
    SetupProbe,
    NanSearchProbe,
    DeviceProbe,
    LossProbe,
    LoaderProbe,
    LoopProbe,
    RunQueueProbe,
    MemoryProbe,
    CollectivesProbe,
    NvtxProbe,
]
