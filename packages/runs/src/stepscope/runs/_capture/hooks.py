"""Hooks on torch, threads and child processes, put in place as the script imports each.

With torch_state.py, this is the only place that reaches into torch. Each private name here has a
test that fails if torch changes it.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any

import wrapt

from stepscope.core import get_logger
from stepscope.core.plugin import Patch
from stepscope.runs._capture.active import Watcher, tell
from stepscope.runs._capture.cruise import CRUISE

Function = Callable[..., Any]

_undo: list[Callable[[], None]] | None = None  # None while the hooks are not wanted.
_awaited: set[str] = set()
_is_traced: Callable[[], bool] = bool
_train: Patch | None = None


def install() -> Callable[[], None]:
    """Hook what has been imported, and the rest as it is. Returns the function that undoes it."""
    global _undo
    _undo = []
    for name in _HOOKS:
        if name not in _awaited:
            _awaited.add(name)
            wrapt.register_post_import_hook(functools.partial(_on_import, name), name)
    return _uninstall


def _on_import(name: str, module: Any) -> None:
    _awaited.discard(name)
    if _undo is not None:
        try:
            _HOOKS[name](module)
        except Exception as error:  # Raising would fail the script's own import.
            get_logger("runs").warning("Stepscope cannot watch this version of %s: %r", name, error)


def _uninstall() -> None:
    global _undo
    undo, _undo = _undo or [], None
    for function in reversed(undo):
        function()


def _patch(owner: object, name: str, wrap: Callable[[Function], Function]) -> Patch:
    patch = Patch(owner, name, wrap)
    patch.apply()
    assert _undo is not None
    _undo.append(patch.undo)
    return patch


def _nothing(*_: object) -> None:
    return None


def _around(
    begin: Function,
    end: Function = _nothing,
    fast_begin: Function = _nothing,
    fast_end: Function = _nothing,
) -> Callable[[Function], Function]:
    """`begin(args, kwargs)` gives a token. If it is true, `end(token, result, error)` follows.

    Each is spared if `fast_begin(args)` or `fast_end()` says that it has dealt with the event.
    """

    def wrap(original: Function) -> Function:
        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if _is_traced():
                return original(*args, **kwargs)
            token = fast_begin(args) or begin(args, kwargs)
            try:
                result = original(*args, **kwargs)
            except BaseException as error:
                if error.__traceback__:  # The script's traceback is as it would be without us.
                    error.__traceback__ = error.__traceback__.tb_next
                if token:
                    tell(Watcher.saw_error, error)
                    end(token, None, error)
                raise
            if token and not fast_end():
                end(token, result, None)
            return result

        _hide_from_dynamo(wrapper, callees=False)
        _hide_from_dynamo(begin, end, fast_begin, fast_end, tell, callees=True)
        return wrapper

    return wrap


def _hide_from_dynamo(*functions: Function, callees: bool) -> None:
    """After a graph break, dynamo would compile our frames, and their effects would be lost."""
    frames = getattr(getattr(sys.modules.get("torch._C"), "_dynamo", None), "eval_frame", None)
    if frames is not None and hasattr(frames, "set_code_exec_strategy"):
        actions = frames._FrameAction
        strategy = frames._FrameExecStrategy(
            actions.SKIP, actions.SKIP if callees else actions.DEFAULT
        )
        for function in functions:
            frames.set_code_exec_strategy(function.__code__, strategy)


_next_batch = _around(
    lambda args, _: tell(Watcher.begin_fetch, args[0]),
    lambda _, __, error: tell(Watcher.end_fetch, type(error) is StopIteration),
    CRUISE.begin_fetch,
    CRUISE.end_fetch,
)
_new_iterator = _around(
    lambda *_: tell(Watcher.begin_fetch, None),
    lambda _, iterator, __: tell(Watcher.end_fetch, False, iterator),
)
_backward = _around(
    lambda args, kwargs: tell(Watcher.begin_backward, args[0] if args else kwargs.get("tensors")),
    lambda *_: tell(Watcher.end_backward),
    CRUISE.begin_backward,
    CRUISE.end_backward,
)
_checkpoint = _around(
    lambda *_: tell(Watcher.begin_checkpoint), lambda *_: tell(Watcher.end_checkpoint)
)


def _afterwards(method: Function) -> Callable[[Function], Function]:
    return _around(lambda *_: True, lambda *_: tell(method))


def _begin_scaled_update(args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    optimizer = args[1] if len(args) > 1 else kwargs.get("optimizer")
    return tell(Watcher.begin_update, optimizer, sys._getframe(1), True) and (optimizer,)


def _end_scaled_update(token: tuple[object], _: object, error: BaseException | None) -> None:
    tell(Watcher.end_update, None if error else token[0], sys._getframe(1))


def _begin_worker(*_: object) -> None:
    tell(Watcher.become_worker)


def _begin_compile(args: tuple[Any, ...], _: object) -> None:
    tell(Watcher.begin_compile, str(args[0].compile_id) if args else "")


def _note_scaler(args: tuple[Any, ...], _: object) -> None:
    if args[0].is_enabled():
        tell(Watcher.saw_scaler)


def _before_update(optimizer: object, args: object, kwargs: object) -> None:
    if not _is_traced() and not CRUISE.begin_update(optimizer, frame := sys._getframe(1)):
        tell(Watcher.begin_update, optimizer, frame)


def _after_update(optimizer: object, args: object, kwargs: object) -> None:
    if not _is_traced() and not CRUISE.end_update(frame := sys._getframe(1)):
        tell(Watcher.end_update, optimizer, frame)


def _hook_optimizers(torch: Any) -> None:
    module = sys.modules["torch.optim.optimizer"]
    assert _undo is not None
    _undo.append(module.register_optimizer_step_pre_hook(_before_update).remove)
    _undo.append(module.register_optimizer_step_post_hook(_after_update).remove)
    _hide_from_dynamo(_before_update, _after_update, callees=True)
    # Compiling the function that calls the hooks would trace them away. The update still compiles.
    _hide_from_dynamo(module.Optimizer.profile_hook_step(lambda: None), callees=False)
    _patch(module.Optimizer, "__init__", _afterwards(Watcher.created_optimizer))
    # A scaler that skips an update calls no optimizer, and that is still a step.
    _patch(torch.amp.GradScaler, "step", _around(_begin_scaled_update, _end_scaled_update))
    _patch(torch.amp.GradScaler, "scale", _around(_note_scaler))


def _begin_train(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if _train and (args[1] if len(args) > 1 else kwargs.get("mode", True)):
        _train.undo()
        tell(Watcher.changed_mode, True)


def _end_eval(*_: object) -> None:
    if _train and _undo is not None and tell(Watcher.changed_mode, False):
        _train.apply()


def _hook_eval(module_type: type) -> None:
    _patch(module_type, "eval", _around(lambda *_: True, _end_eval))


def _hook_modes(module_type: type) -> None:
    # train() recurses through every submodule, and some loops call it each step. So it is wrapped
    # only from an eval() to the next train().
    global _train
    _train = _patch(module_type, "train", _around(_begin_train))
    _train.undo()
    _hook_eval(module_type)


def _keep_scriptable(torch: Any, *wrappers: Any) -> None:
    """TorchScript knows its built-in functions by their ids."""
    builtins = torch.jit._builtins._get_builtin_table()
    assert _undo is not None
    for wrapper in wrappers:
        if operator := builtins.get(id(wrapper.__wrapped__)):
            builtins[id(wrapper)] = operator
            _undo.append(lambda wrapper=wrapper: builtins.pop(id(wrapper)))  # type: ignore[misc]


def _hook_torch(torch: Any) -> None:
    global _is_traced
    _is_traced = torch.compiler.is_dynamo_compiling
    loaders = torch.utils.data.dataloader
    _patch(loaders._BaseDataLoaderIter, "__next__", _next_batch)
    _patch(loaders.DataLoader, "__iter__", _new_iterator)
    _patch(torch.utils.data._utils.worker, "_worker_loop", _around(_begin_worker))
    _patch(torch.autograd, "backward", _backward)
    _patch(torch, "save", _checkpoint)
    _patch(torch.serialization, "save", lambda _: torch.save)  # They pickle as one function.
    _keep_scriptable(torch, torch.autograd.backward, torch.save)
    _hook_optimizers(torch)
    _hook_modes(torch.nn.Module)
    if torch.distributed.is_available():
        joined = _afterwards(Watcher.found_process_group)
        _patch(torch.distributed, "init_process_group", joined)
        _patch(torch.distributed.distributed_c10d, "init_process_group", joined)
    tell(Watcher.found_torch)


def _hook_compiler(callbacks: Any) -> None:
    # Registered callbacks would be lost at torch.compiler.reset().
    handler = callbacks.callback_handler
    _patch(handler, "run_start_callbacks", _around(_begin_compile))
    _patch(handler, "run_end_callbacks", _afterwards(Watcher.end_compile))


def _end_child(_: object, __: object, error: BaseException | None) -> None:
    tell(Watcher.finish, error)


def _hook_children(module: Any) -> None:
    """A child of multiprocessing has its exception caught for it, and if forked, skips atexit."""
    _patch(module.BaseProcess, "run", _around(lambda *_: True, _end_child))


def _end_thread(args: tuple[Any, ...], _: object) -> None:
    tell(Watcher.thread_raised, args[0].exc_value)


_HOOKS: dict[str, Callable[[Any], object]] = {
    "threading": lambda module: _patch(module, "excepthook", _around(_end_thread)),
    "multiprocessing.process": _hook_children,
    "torch": _hook_torch,
    "torch._dynamo.callback": _hook_compiler,
    "torch.distributed.checkpoint": lambda module: _patch(module, "save", _checkpoint),
    # Its eval() calls train(False), and never torch's eval().
    "transformers.modeling_utils": lambda module: _hook_eval(module.PreTrainedModel),
    "safetensors.torch": lambda module: _patch(module, "save_file", _checkpoint),
}
