"""Runs benchmarks, and writes their results into the manual's performance page.

A benchmark is a module `bench_NAME.py` here. Its docstring is a title and then the method, and
its `run()` yields rows.
"""

import argparse
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
PAGE = HERE.parents[1] / "docs" / "performance.md"
VERDICTS = {True: "met", False: "**missed**", None: ""}


def section(name: str) -> str:
    module = importlib.import_module(f"bench_{name}")
    title, _, method = (inspect.getdoc(module) or "").partition("\n\n")
    lines = [
        f"## {title.rstrip('.')}",
        "",
        "| | Stepscope | Beside it | Target | |",
        "|---" * 5 + "|",
    ]
    lines += [
        f"| {row.what} | {row.ours} | {row.peer} | {row.target} | {VERDICTS[row.met]} |"
        for row in module.run()
    ]
    return "\n".join([*lines, "", f"`tools/hatch run bench {name}`. {method}", ""])


def publish(name: str, text: str) -> None:
    start, end = f"<!-- bench {name} -->\n", f"<!-- end {name} -->\n"
    page, block = PAGE.read_text(encoding="utf-8"), start + text + end
    page, found = re.subn(f"{start}.*?{end}", lambda _: block, page, flags=re.DOTALL)
    PAGE.write_text(page if found else f"{page}\n{block}", encoding="utf-8")


def main() -> None:
    known = sorted(path.stem.removeprefix("bench_") for path in HERE.glob("bench_*.py"))
    parser = argparse.ArgumentParser(prog="tools/hatch run bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(known)}")
    parser.add_argument("--write", action="store_true", help="update docs/performance.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"no benchmark is named {', '.join(sorted(unknown))}")
    if len(arguments.names) != 1:  # A process each, so that none inherits another's imports.
        for name in arguments.names or known:
            subprocess.run([sys.executable, HERE, name, *["--write"] * arguments.write], check=True)
        return
    text = section(arguments.names[0])
    print(text, flush=True)
    if arguments.write:
        publish(arguments.names[0], text)


if __name__ == "__main__":
    main()
