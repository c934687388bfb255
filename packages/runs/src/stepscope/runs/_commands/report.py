"""`stepscope report`."""

import json

import click

from stepscope.runs._commands.arguments import or_latest


@click.command()
@click.argument("directories", nargs=-1, metavar="[DIR]...")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
@click.option("--html", metavar="FILE", help="Also write a self-contained page.")
def report(directories: tuple[str, ...], as_json: bool, html: str | None) -> None:
    """Report on a run, be it live, finished or killed. With no DIR, the latest."""
    from stepscope.runs._render import text
    from stepscope.runs._reporting import analyse, write_page

    analysed = analyse(or_latest(directories))
    if html:
        write_page(analysed, html)
    if as_json:
        click.echo(json.dumps(analysed.report, indent=2))
    else:
        text.print_report(analysed.report, stderr=False, footer=f"Wrote {html}" if html else "")
