"""Recordings as Perfetto traces, in Chrome's JSON format."""

from stepscope.profiling._trace.export import write_trace

__all__ = ["write_trace"]
