"""What `quadrat show` prints."""

import json
import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ..scoring.checks import REWARD, TESTS
from ..scoring.results import Location
from ..scoring.storage.shard import total
from ..scoring.tables import TOKENS, UPTAKE, Row
from ..scoring.transcript import MAIN, SIDE, Event
from ..scoring.trial import Trial, show
from ..scoring.wording import plural, usd
from .text import UNKNOWN, aligned, console, duration, figure, one_line, plain

# How much of a long message shows without `full`.
LINES_SHOWN = 20
CHARACTERS_SHOWN = 2000
TARGET_SHOWN = 80  # the arguments below it hold the rest


def print_trial(location: Location, trial: str, full: bool = False) -> None:
    """Print a trial's settings, scores, calls, transcript and files.

    With `full`, nothing is cut or summed.
    """
    found, out = show(location, trial), console()
    cell = found.cell
    labels = "".join(f", {axis} {label}" for axis, label in cell["labels"].items())
    out.print(one_line(f"{cell['cell_id']}/{found.attempt['trial']}: {cell['task']}{labels}"), style="bold")
    sections = {
        "Attempts": map(_attempt, (found.attempt, *found.earlier)),
        "Settings": aligned(_settings({"config_id": cell["columns"].get("config_id"), **cell["config"]}, full)),
        "Scores": _scores(found),
        "Treatments": aligned(_uptake(found.attempt)),
        "Sub-agents": aligned(_sub_agents(found.transcript)),
        "Calls": _calls(found.calls, full),
        "Transcript": (_event(event, full) for event in found.transcript),
        "Files": found.files,
    }
    for title, blocks in sections.items():
        if text := "\n".join(blocks):
            out.print(f"\n{title}", style="bold")
            sys.stdout.write(textwrap.indent(plain(text), "  ") + "\n")


def _attempt(attempt: Row) -> str:
    ending = ": ".join(filter(None, (attempt["status"], attempt["limit_hit"], attempt["cause"])))
    time = "" if attempt["minutes"] is None else f" ({duration(attempt['minutes'] * 60)})"
    excluded = "" if attempt["excluded"] is None else f", excluded by hand: {attempt['excluded']}"
    return one_line(f"{attempt['attempt_id']} {ending}{time}{excluded}")


def _uptake(attempt: Row) -> Iterator[tuple[str, str]]:
    given, offered, used = (attempt[column] or () for column in UPTAKE)
    for part in given:
        usage = "" if part == "instructions" else ", used" if part in used else ", not used"
        yield part, ("reached the model" if part in offered else "not seen to reach the model") + usage


def _sub_agents(events: list[Event]) -> Iterator[tuple[str, str]]:
    calls = Counter(event.agent for event in events if event.type == "tool_call")
    for agent in {event.agent: None for event in events if event.agent not in (MAIN, SIDE)}:
        yield agent, plural(calls[agent], "tool call")


def _settings(settings: Row, full: bool, prefix: str = "") -> Iterator[tuple[str, str]]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from _settings(value, full, f"{prefix}{name}.")
        elif value not in (None, "", []):
            yield prefix + name, _cut(one_line(_text(value)), full)


def _scores(trial: Trial) -> Iterator[str]:
    titles = {rule["id"]: rule.get("title") for rule in trial.cell["rules"]}
    if list(titles) == [TESTS] and all(row["metric"] != TESTS for row in trial.scores):  # it goes by `reward`
        titles = {REWARD: titles[TESTS]}
    yield from aligned(
        (
            row["metric"] + (f" ({title})" if (title := titles.get(row["metric"])) else ""),
            figure(row["value"]),
            row["evidence"] or "",
        )
        for row in trial.scores
    )
    if trial.ungraded or not trial.scores:
        yield one_line(f"absent: {trial.ungraded or 'this attempt has not been graded'}")


def _calls(calls: list[Row], full: bool) -> Iterator[str]:
    """A line per role and model, or with `full` per call."""
    groups: dict[object, list[Row]] = {}
    for call in calls:
        groups.setdefault(call["call_id"] if full else (call["role"], call["model"]), []).append(call)
    rows = [["role", "model", "calls", "input", "cache read", "cache write", "output", "cost", ""]]
    for group in groups.values():
        tokens = [UNKNOWN if (n := total(group, column)) is None else f"{n:,}" for column in TOKENS]
        faults = {call["error"] or "cut short": None for call in group if call["error"] or not call["complete"]}
        who = group[0]["role"], group[0]["model"] or UNKNOWN
        rows.append([*who, str(len(group)), *tokens, usd(total(group, "cost_usd")), "; ".join(faults)])
    return aligned(rows if calls else [])


def _event(event: Event, full: bool) -> str:
    agent = "" if event.agent == MAIN else f"{event.agent}: "
    head = f"{agent}{event.type.replace('_', ' ')} {event.tool}{' (error)' if event.is_error else ''}"
    if event.kind:
        head += f" ({': '.join(filter(None, (event.kind, _shorten(one_line(event.target)))))})"
    arguments = [f"{name}: {_text(value)}" for name, value in event.arguments.items()]
    body = _cut(plain("\n".join(filter(None, (event.text, *arguments)))).rstrip(), full)
    # The bar keeps an agent's text from passing for a heading or another speaker.
    return "\n".join([f"[{one_line(head)}]", *(f"| {line}" for line in body.splitlines())])


def _shorten(target: str) -> str:
    return target if len(target) <= TARGET_SHOWN else f"{target[:TARGET_SHOWN]}..."


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _cut(text: str, full: bool) -> str:
    kept = "\n".join(text.split("\n", LINES_SHOWN)[:LINES_SHOWN])[:CHARACTERS_SHOWN]
    if full or kept == text:
        return text
    return f"{kept}\n... {plural(len(text) - len(kept), 'more character')}; --full shows them"
