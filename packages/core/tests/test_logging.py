import contextlib
import io
import json
import logging
import logging.handlers
import queue
import sys

import pytest

from stepscope.core import Log, get_logger, read, record
from stepscope.core.plugin import guard_console, is_user_file, rank

SAY = """
from stepscope.core import configure_logging, get_logger
configure_logging()
configure_logging(format="{}")
provide_context("step", lambda: 12)
provide_context("options", lambda: {{"amp": 0.3}})
get_logger("train").info("hello %s", "there")
get_logger("train").warning("careful")
"""


def test_loggers_are_standard_ones_under_stepscope():
    assert (
        get_logger("train") is get_logger("stepscope.train") is logging.getLogger("stepscope.train")
    )


def test_importing_changes_nothing_and_needs_only_the_standard_library(python):
    done = python("""
        import logging, threading
        print(logging.root.handlers, logging.getLogger("stepscope").handlers)
        print(logging.Logger.callHandlers.__code__.co_name, threading.active_count())
        print([name for name in ("numpy", "torch", "click", "rich") if name in sys.modules])
    """)
    assert done.stdout.splitlines() == ["[] []", "callHandlers 1", "[]"]


def test_readable_lines_carry_rank_and_context(python):
    first, _ = python(SAY.format("text")).stderr.splitlines()
    assert first.endswith("INFO    [rank 0, step 12, amp=0.3] stepscope.train: hello there")


def test_other_ranks_print_only_warnings(python):
    line = json.loads(python(SAY.format("json"), RANK="3").stderr)
    assert line | {"time": 0} == {
        "time": 0,
        "level": "WARNING",
        "rank": 3,
        "logger": "stepscope.train",
        "message": "careful",
        "step": 12,
        "options": {"amp": 0.3},
    }


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, 0),
        ({"SLURM_PROCID": "5"}, 5),
        ({"SLURM_PROCID": "1", "RANK": "9"}, 9),
        ({"OMPI_COMM_WORLD_RANK": "2", "SLURM_PROCID": "0"}, 2),
        ({"PMI_RANK": "4", "RANK": ""}, 4),
        ({"LOCAL_RANK": "1"}, 1),
        ({"LOCAL_RANK": "1", "SLURM_NNODES": "2", "SLURM_PROCID": "9"}, 9),
    ],
)
def test_rank_comes_from_the_launcher(monkeypatch, variables, expected):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert rank() == expected


@pytest.mark.parametrize(
    "setup",
    [
        "logging.basicConfig(level='INFO', format='mine %(message)s')",
        "logging.info(1); logging.basicConfig(level=20, format='mine %(message)s', force=True)",
        """logging.config.dictConfig({
            "version": 1, "root": {"level": "INFO", "handlers": ["h"]},
            "formatters": {"f": {"format": "mine %(message)s"}},
            "handlers": {"h": {"class": "logging.StreamHandler", "formatter": "f"}}})""",
    ],
)
def test_the_users_logging_works_as_ever_and_is_recorded(recorder, python, out, setup):
    done = python(f"""
        import logging.config
        provide_context("step", lambda: 4)
        with record("out"):
            {setup}
            logging.getLogger("app").debug("too quiet")
            logging.getLogger("app").info("loss %.1f", 0.5)
    """)
    assert done.stderr == "mine loss 0.5\n"
    (line,) = read(out).processes[0].events(Log)
    assert (line.label.name, line.level, line.message) == ("app", 20, "loss 0.5")
    assert line.context == {"step": 4}
    assert "script.py:" in line.location


def test_what_a_loggers_filter_rejects_is_not_recorded(out):
    logger, original = logging.Logger("private"), logging.Logger.callHandlers
    logger.addHandler(logging.NullHandler())
    logger.addFilter(lambda line: "secret" not in line.msg)
    with record(out):
        logger.error("a secret")
        logger.error("")
        logger.error("%d", "a bad format")
        logger.error("failed", exc_info=ValueError("why"))
    assert [line.message for line in read(out).processes[0].events()] == ["failed\nValueError: why"]
    assert logging.Logger.callHandlers is original


def test_the_console_guard_wraps_console_lines_only(capsys):
    @contextlib.contextmanager
    def guard():
        print("clear", file=sys.stderr)
        yield
        print("redraw", file=sys.stderr)

    logger, file = logging.Logger("app"), io.StringIO()
    logger.addHandler(logging.StreamHandler())
    logger.addHandler(logging.StreamHandler(file))
    logger.handlers[0].setLevel(logging.WARNING)
    remove = guard_console(guard)
    logger.info("quiet")
    logger.warning("loud")
    remove()
    logger.warning("after")
    assert capsys.readouterr().err.split() == ["clear", "loud", "redraw", "after"]
    assert file.getvalue().split() == ["quiet", "loud", "after"]
    assert "handle" not in vars(logging.StreamHandler)


def test_user_code_is_told_from_libraries():
    files = [__file__, logging.__file__, pytest.__file__, rank.__code__.co_filename, "<frozen os>"]
    assert [is_user_file(file) for file in files] == [True, False, False, False, False]
    assert is_user_file("/home/me/src/stepscope/docs/examples/train.py")


class Counted:
    """Stands for an argument that is costly to print, or that draws a random number."""

    def __init__(self):
        self.times = 0

    def __str__(self):
        self.times += 1
        return "value"


class RedactingFormatter(logging.Formatter):
    def format(self, line):
        return super().format(line).replace("SECRET", "***")


class RedactingHandler(logging.StreamHandler):
    def format(self, line):
        return super().format(line).replace("SECRET", "***")


def redacting_filter(line):
    line.msg, line.args = line.getMessage().replace("SECRET", "***"), ()
    return True


def handler(kind=logging.StreamHandler, *, level=0, formatter=None, filter=None):
    made = kind(io.StringIO())
    made.setLevel(level)
    made.setFormatter(formatter)
    if filter:
        made.addFilter(filter)
    return made


def logger_with(*handlers):
    logger = logging.Logger("app")
    logger.handlers = list(handlers)
    return logger


def messages(out):
    return [line.message for process in read(out).processes for line in process.events(Log)]


def test_a_line_is_formatted_only_as_often_as_without_a_recording(out):
    logger, hidden, shown = logger_with(handler(level=logging.INFO)), Counted(), Counted()
    with record(out):
        logger.debug("hidden %s", hidden)
        logger.info("shown %s", shown)
    assert (hidden.times, shown.times, messages(out)) == (0, 1, ["shown value"])


def test_a_line_that_every_handlers_filter_rejects_is_not_recorded(out):
    logger = logger_with(handler(filter=lambda line: "SECRET" not in line.msg))
    with record(out):
        logger.error("key SECRET")
        logger.error("harmless")
    assert messages(out) == ["harmless"]


REDACTING = {
    "formatter": lambda: handler(formatter=RedactingFormatter()),
    "filter": lambda: handler(filter=redacting_filter),
    "subclass": lambda: handler(RedactingHandler),
}


@pytest.mark.parametrize("redacting", REDACTING.values(), ids=REDACTING)
@pytest.mark.parametrize("order", [slice(1), slice(None), slice(None, None, -1)])
def test_what_any_handler_redacts_stays_redacted(out, redacting, order):
    logger = logger_with(*[redacting(), handler()][order])
    with record(out):
        logger.warning("key %s", "SECRET")
    assert messages(out) == ["key ***"]


def test_a_traceback_that_a_formatter_redacts_stays_redacted(out):
    with record(out):
        logger_with(REDACTING["formatter"]()).error("failed", exc_info=ValueError("SECRET"))
    assert messages(out) == ["failed\nValueError: ***"]


def test_lines_behind_a_queue_are_recorded_as_the_listeners_handlers_emit_them(out):
    waiting, last = queue.Queue(), handler(level=logging.INFO, formatter=RedactingFormatter())
    listener = logging.handlers.QueueListener(waiting, last, respect_handler_level=True)
    logger = logger_with(logging.handlers.QueueHandler(waiting))
    with record(out):
        listener.start()
        logger.debug("hidden")
        logger.info("key SECRET")
        listener.stop()
    assert messages(out) == ["key ***"]


def test_buffered_lines_are_recorded_when_they_are_emitted(out):
    logger = logger_with(logging.handlers.MemoryHandler(3, target=REDACTING["formatter"]()))
    with record(out):
        for text in ("one", "SECRET", "three", "never flushed"):
            logger.info(text)
    assert messages(out) == ["one", "***", "three"]


def test_the_end_of_a_recording_leaves_handlers_as_they_were(out):
    before = logging.Handler.format, RedactingHandler.format
    with record(out):
        logger_with(REDACTING["subclass"]()).info("line")
    assert (logging.Handler.format, RedactingHandler.format) == before


class ColouringHandler(logging.StreamHandler):
    def format(self, record, colour=False):
        return super().format(record)

    def emit(self, line):
        self.stream.write(self.format(record=line, colour=True))


class StaticHandler(logging.StreamHandler):
    @staticmethod
    def format(line):
        return line.msg


def test_a_handlers_format_may_have_any_signature(out):
    handlers = handler(ColouringHandler), handler(StaticHandler)
    with record(out):
        logger_with(*handlers).info("line")
    assert [each.stream.getvalue().strip() for each in handlers] == ["line", "line"]
    assert messages(out) == ["line"]


@pytest.mark.parametrize("redacting", REDACTING.values(), ids=REDACTING)
def test_any_handler_behind_a_queue_may_redact(out, redacting):
    listener = logging.handlers.QueueListener(queue.Queue(), handler(), redacting())
    with record(out):
        listener.start()
        logger_with(logging.handlers.QueueHandler(listener.queue)).info("key SECRET")
        listener.stop()
    assert messages(out) == ["key ***"]


def test_a_line_that_is_printed_at_once_and_again_later_is_recorded_once(out):
    listener = logging.handlers.QueueListener(queue.Queue(), handler())
    later = logging.handlers.QueueHandler(listener.queue)
    logger = logger_with(later, handler(), logging.handlers.MemoryHandler(2, target=handler()))
    with record(out):
        listener.start()
        logger.info("one")
        logger.info("two")
        listener.stop()
    assert sorted(messages(out)) == ["one", "two"]
