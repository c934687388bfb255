"""The report as one HTML page that needs no network."""

import base64
import gzip
import importlib.resources

import jinja2

from stepscope.runs._analysis.model import Attachments, Run
from stepscope.runs._analysis.report import Report, rank_stacks
from stepscope.runs._analysis.wording import duration
from stepscope.runs._render.charts import chart_data
from stepscope.runs._schema.phases import STEP_PHASES

MARKER = '<meta name="generator" content="Stepscope">'


def _plotly() -> str:
    """Compressed, and unpacked by the browser: as it ships, it alone is nearly 5 MB."""
    script = importlib.resources.files("plotly") / "package_data" / "plotly.min.js"
    return base64.b64encode(gzip.compress(script.read_bytes(), 3, mtime=0)).decode()


def render_page(run: Run, report: Report, attachments: Attachments) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("stepscope.runs._render", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.policies["json.dumps_kwargs"] = {}  # Sorted keys would stack the phases by name.
    templates.filters["duration"] = duration
    templates.filters["rank_stacks"] = rank_stacks
    pictures = attachments.pictures.items()
    return templates.get_template("page.html").render(
        report=report,
        phases=STEP_PHASES,
        charts=chart_data(run),
        logs=attachments.warnings,
        pictures={name: base64.b64encode(picture).decode() for name, picture in pictures},
        plotly=_plotly(),
    )
