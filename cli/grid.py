"""What `quadrat reduce` prints."""

import functools
import itertools
import json
import re
import sys
from collections import defaultdict
from collections.abc import Container, Iterator

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from ..scoring.checks import REWARD
from ..scoring.errors import InputError, suggest
from ..scoring.results import Location, reduce
from ..scoring.summary import CellSummary, Summary, summarize
from ..scoring.wording import plural, usd
from .tabular import print_csv
from .text import UNKNOWN, bill_line, console, count, figure, one_line, trouble

FORMATS = ("table", "json", "csv", "markdown")
NOTHING = "-"
GOLD = "✓"
SHORT_ID = 6
NARROWEST_LABEL = 4
# How much of what was left out a terminal lists. A pipe gets all of it.
REASONS_SHOWN = 10
CELLS_SHOWN = 6


def print_reduction(location: Location, format: str = "table", metric: str = REWARD, said: Container[str] = ()) -> None:
    """Print one metric as a grid, or with `json` and `csv` every row of cells.parquet. Notes in `said` are left out."""
    if format not in FORMATS:
        raise InputError(f"there is no format {format!r}; {suggest(format, FORMATS)}")
    summary = summarize(location, metric)
    summary.notes[:] = [note for note in summary.notes if f"Note: {note}" not in said]
    if format == "table":
        _print_table(summary)
    elif format == "markdown":
        _print_markdown(summary)
    else:
        _print_rows(location, format)
        for line in (*summary.notes, *_left_out(summary, brief=sys.stderr.isatty())):
            trouble(line)


def _print_rows(location: Location, format: str) -> None:
    cells = reduce(location)
    if format == "json":
        print(json.dumps(cells.to_pylist(), indent=2))
    else:
        print_csv([cells.column_names, *(row.values() for row in cells.to_pylist())], is_quoted=False)


def _print_table(summary: Summary) -> None:
    """Where the grid is too wide, its first names become headings and then labels fold. Figures never do."""
    out = console()
    names, shared = _varying(summary)
    header, *rows = _grid(summary, names)
    widths = [max(map(cell_len, set(column))) for column in zip(header, *rows, strict=True)]
    shown, lifted, labels = list(range(len(header))), [], list(range(1, 1 + len(names)))

    def too_wide() -> bool:
        return sum(widths[at] + 2 for at in shown) - 2 > out.width

    while too_wide() and len(labels) > 1:
        lifted.append(labels.pop(0))
        shown.remove(lifted[-1])
    while too_wide() and labels and widths[labels[0]] > NARROWEST_LABEL:
        widths[labels[0]] -= 1
    groups = defaultdict(list)
    for row in rows:
        groups[", ".join(f"{header[at]} {row[at]}" for at in lifted)].append([row[at] for at in shown])

    @functools.cache  # most texts come again and again; rich's own tables take half a millisecond a row
    def fitted(at: int, text: str) -> list[str]:
        if (gap := widths[at] - cell_len(text)) < 0:
            return [set_cell_size(each.plain, widths[at]) for each in Text(text).wrap(out, widths[at])]
        return [" " * gap + text if at > len(names) + 1 else text + " " * gap]

    def lines(row: list[str]) -> Iterator[str]:
        for texts in itertools.zip_longest(*map(fitted, shown, row)):
            yield "  ".join(text or " " * widths[at] for at, text in zip(shown, texts, strict=True)).rstrip()

    out.print(_title(summary, shared), style="bold", end="\n\n")
    out.print(*lines([header[at] for at in shown]), sep="\n", style="bold", soft_wrap=True)
    for heading, members in groups.items():
        if heading:
            out.print(f"\n{heading}", style="italic")
        print(*(line for row in members for line in lines(row)), sep="\n")
    out.print()
    for line in (*_footer(summary), *_left_out(summary, brief=sys.stdout.isatty())):
        out.print(line, soft_wrap=True)


def _print_markdown(summary: Summary) -> None:
    names, shared = _varying(summary)
    header, *rows = ([markdown_text(text) for text in row] for row in _grid(summary, names))
    rule = ["---:" if at > len(names) + 1 else "---" for at in range(len(header))]
    print(f"**{markdown_text(_title(summary, shared))}**\n")
    for row in (header, rule, *rows):
        print(f"| {' | '.join(row)} |")
    print()
    for line in (*_footer(summary), *_left_out(summary, brief=False)):
        print(f"- {markdown_text(line)}")


def _names(cell: CellSummary) -> dict[str, str]:
    return {"task": f"{cell.task} {GOLD}" if cell.gold else cell.task, **cell.labels}


def _varying(summary: Summary) -> tuple[list[str], dict[str, str]]:
    """The names that tell cells apart, and the labels that all cells share."""
    named = [_names(cell) for cell in summary.cells]
    values = {name: {each.get(name, NOTHING) for each in named} for name in ("task", *summary.axes)}
    shared = {name: next(iter(seen)) for name, seen in values.items() if len(seen) == 1}
    return [name for name in values if name not in shared], shared


def _title(summary: Summary, shared: dict[str, str]) -> str:
    labels = "".join(f", {name} {value}" for name, value in shared.items())
    return one_line(f"{summary.name}: {plural(len(summary.cells), 'cell')}{labels}")


def _grid(summary: Summary, names: list[str]) -> list[list[str]]:
    """The header and one row per cell."""
    rows = [["cell", *names, summary.metric, "n", "mins", "tokens", "cost"]]
    short = _short_ids(summary)
    for cell in summary.cells:
        score = NOTHING if cell.mean is None else f"{figure(cell.mean)} ({figure(cell.min)}–{figure(cell.max)})"
        if cell.minutes is None and cell.tokens is None and cell.usd is None and not cell.n:
            effort = [NOTHING] * 3
        else:
            effort = [_minutes(cell.minutes), count(cell.tokens), usd(cell.usd)]
        rows.append(
            [
                short[cell.cell_id],
                *map(_names(cell).get, names, itertools.repeat(NOTHING)),
                score + (" *" if cell.limits else ""),
                _trials(cell),
                *effort,
            ]
        )
    cleaned = functools.cache(one_line)
    return [list(map(cleaned, row)) for row in rows]


def _trials(cell: CellSummary) -> str:
    if cell.n >= cell.wanted:
        return str(cell.n)
    return f"{cell.n} stopped" if cell.stopped else f"{cell.n}/{cell.wanted}"


def _minutes(minutes: float | None) -> str:
    return UNKNOWN if minutes is None else "<0.01" if minutes < 0.01 else f"{minutes:.2f}"


def _short_ids(summary: Summary) -> dict[str, str]:
    ids, length = [cell.cell_id for cell in summary.cells], SHORT_ID
    while len({each[:length] for each in ids}) < len(ids):
        length += 1
    return {each: each[:length] for each in ids}


def _footer(summary: Summary) -> Iterator[str]:
    yield one_line(f"{summary.metric} is mean (min–max); mins, tokens and cost are the worker's, per trial.")
    if any(cell.gold for cell in summary.cells):
        yield f"{GOLD} In `quadrat check`, the gold solution passed the task's commands (no other kind is tried)."
    limits: dict[str, int] = defaultdict(int)
    for cell in summary.cells:
        for limit, trials in cell.limits.items():
            limits[limit] += trials
    if limits:
        hit = ", ".join(f"{limit} ({plural(trials, 'trial')})" for limit, trials in limits.items())
        yield one_line(f"* Hit a limit and counted as graded: {hit}.")
    for cell in [cell for cell in summary.cells if len(cell.parts) > 1][:20]:
        parts = (f"{part} {_minutes(minutes)} mins {usd(cost)}" for part, (minutes, cost) in cell.parts.items())
        yield one_line(f"{cell.cell_id[:6]} by role: {'; '.join(parts)}.")
    if others := [metric for metric in summary.metrics if metric != summary.metric]:
        yield one_line(f"Other metrics: {', '.join(others)}.")
    yield one_line(bill_line(summary.bill)) + "."
    yield from (f"Note: {one_line(note)}" for note in summary.notes)


def _left_out(summary: Summary, brief: bool) -> Iterator[str]:
    """A line per reason, the commonest first, with its trials as `show` takes them."""
    short, reasons = _short_ids(summary), defaultdict(list)
    for each in summary.left_out:
        reasons[one_line(each.reason)].append(each)
    sizes = {reason: sum(len(each.trials) for each in group) for reason, group in reasons.items()}
    order = sorted(reasons, key=lambda reason: -sizes[reason])
    for reason in order[: REASONS_SHOWN if brief else None]:
        places = [f"{short[each.cell_id]}/{ranges(each.trials)}" for each in reasons[reason]]
        if brief and len(places) > CELLS_SHOWN:
            places[CELLS_SHOWN:] = [f"and {plural(len(places) - CELLS_SHOWN, 'more cell')}"]
        yield f"Left out, {plural(sizes[reason], 'trial')}: {reason} ({' '.join(places)})"
    if brief and (rest := order[REASONS_SHOWN:]):
        trials = plural(sum(sizes[reason] for reason in rest), "more trial")
        yield f"Left out, {trials}: {plural(len(rest), 'other reason')}; pipe this command to list them"


def ranges(numbers: list[int]) -> str:
    """[1, 2, 3, 5] as 1-3,5."""
    spans: list[list[int]] = []
    for number in numbers:
        if spans and spans[-1][-1] == number - 1:
            spans[-1][1:] = [number]
        else:
            spans.append([number])
    return ",".join("-".join(map(str, span)) for span in spans)


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#@]|:(?=//)|(?<=www)\.", r"\\\g<0>", text)
