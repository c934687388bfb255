"""Annotate code once, and see it in Nsight, torch.profiler and Perfetto."""

from stepscope.profiling._annotations import annotate, mark, pop_range, push_range
from stepscope.profiling._counters import counter
from stepscope.profiling._domains import Domain, get_domain
from stepscope.profiling._members import annotate_methods, annotate_modules, remove_annotations
from stepscope.profiling._settings import enabled
from stepscope.profiling._started import end_range, start_range
from stepscope.profiling._summary import Summary, SummaryRow, summarize
from stepscope.profiling._trace import write_trace

__all__ = [
    "Domain",
    "Summary",
    "SummaryRow",
    "annotate",
    "annotate_methods",
    "annotate_modules",
    "counter",
    "enabled",
    "end_range",
    "get_domain",
    "mark",
    "pop_range",
    "push_range",
    "remove_annotations",
    "start_range",
    "summarize",
    "write_trace",
]
