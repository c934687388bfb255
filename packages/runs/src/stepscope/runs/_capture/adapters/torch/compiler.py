"""Hooks on torch.compile, and keeping it away from Stepscope's own code."""

import sys
import time
from typing import Any

from stepscope.runs._capture import compilers
from stepscope.runs._capture.patching import Hook, Installer
from stepscope.runs._capture.sampling.stacks import calls_of, summarize_calls
from stepscope.runs._capture.session import SESSIONS
from stepscope.runs._capture.wrappers import WRAPPER_CODE, Call
from stepscope.runs._schema.notes import Compiled


def _ask_if_tracing(torch: Any, installer: Installer) -> None:
    compilers.is_tracing = torch.compiler.is_dynamo_compiling


def _hide_from_dynamo(torch: Any, installer: Installer) -> None:
    """After a graph break, dynamo would compile our frames, and their effects would be lost."""
    frames = torch._C._dynamo.eval_frame
    skip, default = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
    for code in compilers.ENTRY_POINTS:
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, skip))
    # Compiling the function that calls the optimizer's hooks would trace them away. What these two
    # call is still compiled.
    hook_caller = torch.optim.Optimizer.profile_hook_step(lambda: None).__code__
    for code in (WRAPPER_CODE, hook_caller):
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(skip, default))


def _hook_compilations(callbacks: Any, installer: Installer) -> None:
    started: list[tuple[int, str]] = []

    def begin(call: Call) -> None:
        started[:] = [(time.monotonic_ns(), str(call.args[0].compile_id) if call.args else "")]

    def end(call: Call) -> None:
        if started and SESSIONS and SESSIONS[-1].is_awake:
            (start, identity), training = started.pop(), SESSIONS[-1].training
            seconds = (time.monotonic_ns() - start) / 1e9
            frames = summarize_calls(calls_of(sys._getframe()))[0]
            training.note(Compiled(training.progress().step, identity, seconds, frames))

    # Registered callbacks would be lost at torch.compiler.reset().
    installer.observe(callbacks.callback_handler, "run_start_callbacks", before=begin)
    installer.observe(callbacks.callback_handler, "run_end_callbacks", after=end)


HOOKS = [
    Hook("torch", "tracing", "for torch.compile's tracing", _ask_if_tracing),
    Hook("torch", "compiled steps", "steps inside compiled functions", _hide_from_dynamo),
    Hook("torch._dynamo.callback", "compilations", "compilations", _hook_compilations),
]
