"""One picture of a bar, and its translation into the arguments of tqdm's formatter."""

from typing import Any, NamedTuple

from tqdm import tqdm

from stepscope.progress._forecast import Outlook

IGNITE_FORMAT = (
    "{desc}[{n_fmt}/{total_fmt}] {percentage:3.0f}%|{bar}{postfix} [{elapsed}<{remaining}]"
)
# tqdm's own layouts, spelt out so that `remaining` can be replaced and the notes can follow.
_WITH_TOTAL = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}, {rate_fmt}{postfix}]"
_WITHOUT_TOTAL = "{n_fmt}{unit} [{elapsed}, {rate_fmt}{postfix}]"

_CONTROLS = {code: repr(chr(code))[1:-1] for code in (*range(0x20), *range(0x7F, 0xA0))}


class Frame(NamedTuple):
    desc: str = ""
    n: float = 0
    initial: float = 0
    total: float | None = None
    elapsed: float = 0.0
    rate: float | None = None  # None stands for the mean since `initial`.
    postfix: str = ""
    outlook: Outlook = Outlook()


def note_fields(outlook: Outlook) -> dict[str, str]:
    """Our own format fields."""
    _, run_left, wait_share = outlook
    run_remaining = "?" if run_left is None else tqdm.format_interval(round(run_left))
    data_wait = "" if wait_share is None else f"{wait_share:.0%}"
    notes = [f"run {run_remaining} left"] if run_left else []
    notes += [f"data wait {data_wait}"] if data_wait else []
    return {
        "notes": " " + ", ".join(notes) if notes else "",
        "run_remaining": run_remaining,
        "data_wait": data_wait,
    }


def format_with_notes(desc: object, has_total: object) -> str:
    """tqdm's default layout, and then the notes."""
    counting = ("{desc}: " if desc else "") + _WITHOUT_TOTAL
    return (_WITH_TOTAL if has_total else counting) + "{notes}"


def escape(text: str) -> str:
    """`text`, with its control characters spelt out."""
    return text.translate(_CONTROLS)


def fields(frame: Frame, bar_format: str | None, width: int | None) -> dict[str, Any]:
    """Arguments for `tqdm.format_meter`. Those that it does not know become format fields."""
    left = frame.outlook.left
    total = frame.total if frame.total and frame.n <= frame.total else None
    if not bar_format:
        bar_format = format_with_notes(frame.desc, total)
        frame = frame._replace(desc=frame.desc.removesuffix(": "))
    elif bar_format == IGNITE_FORMAT:
        bar_format += "{notes}"

    result = {
        "prefix": escape(frame.desc),
        "n": frame.n,
        "initial": frame.initial,
        "total": total,
        "elapsed": frame.elapsed,
        "rate": frame.rate,
        # tqdm trims a line in quadratic time.
        "postfix": escape(frame.postfix[: width or None]),
        "bar_format": bar_format,
        **note_fields(frame.outlook),
    }
    if total is None:
        result["remaining"] = "?"  # tqdm says 00:00.
    elif left is not None:
        result.update(remaining=tqdm.format_interval(round(left)), remaining_s=left)
    return result


def check_format(bar_format: str | None) -> None:
    """Refuse now a format that no frame could fill."""
    try:
        tqdm.format_meter(**fields(Frame(n=1, total=2, elapsed=1.0), bar_format, None))
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        raise ValueError(
            f"bar_format={bar_format!r} cannot be filled in ({error!r}): "
            "use tqdm's fields, {run_remaining} and {data_wait}"
        ) from None
