"""The report as one HTML page that needs no network."""

import base64
import collections
import gzip
import importlib.resources
import logging
from pathlib import Path

import jinja2

from stepscope.core import Log, Recording, StepscopeError
from stepscope.runs._analysis.model import Run
from stepscope.runs._analysis.report import Report
from stepscope.runs._analysis.wording import duration
from stepscope.runs._render.charts import chart_data
from stepscope.runs._schema import STEP_PHASES

MARKER = '<meta name="generator" content="Stepscope">'
_MOST_LOG_LINES = 50


def _plotly() -> str:
    """Compressed, and unpacked by the browser: as it ships, it alone is nearly 5 MB."""
    script = importlib.resources.files("plotly") / "package_data" / "plotly.min.js"
    return base64.b64encode(gzip.compress(script.read_bytes(), 3, mtime=0)).decode()


def _warnings(recording: Recording) -> list[tuple[str, str, str]]:
    lines = collections.deque[tuple[str, str, str]](maxlen=_MOST_LOG_LINES)
    for process in recording.processes[:64]:
        for line in process.events(Log):
            if line.level >= logging.WARNING:
                lines.append((process.name, line.label.name, line.message[:2000]))
    return list(lines)


def _pictures(recording: Recording, report: Report) -> dict[str, str]:
    names = {finding["evidence"].get("picture") for finding in report["findings"]} - {None}
    paths = [Path(folder, Path(name).name) for folder in recording.directories for name in names]
    return {p.name: base64.b64encode(p.read_bytes()).decode() for p in paths if p.is_file()}


def write_page(recording: Recording, run: Run, report: Report, path: str | Path) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("stepscope.runs._render", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {}  # Sorted keys would stack the phases by name.
    templates.filters["duration"] = duration
    page = templates.get_template("page.html").render(
        report=report,
        phases=STEP_PHASES,
        charts=chart_data(run),
        logs=_warnings(recording),
        pictures=_pictures(recording, report),
        plotly=_plotly(),
    )
    try:
        Path(path).write_text(page, encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise StepscopeError(f"cannot write {path}: {error.strerror}") from error
