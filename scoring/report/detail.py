"""What a click on a cell shows. Each cell is compressed by itself, and the page decodes it on demand."""

import base64
import gzip
import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from ..exporting import read_transcript
from ..results import Results
from ..storage.files import Files
from ..tables import TOKENS, Row
from ..transcript import MAIN, Event

MB = 10**6
TRANSCRIPT_BYTES, SCREENSHOT_BYTES = 30 * MB, 10 * MB
"""For the whole report, as stored."""
TRANSCRIPT_CHARS, TEXT_CHARS = 200_000, 4_000
"""For one transcript, and for one of its events or a line of evidence."""
HIDDEN = frozenset({"env", "solution", "headers"})
_COLUMNS = "cell_id attempt_id trial status limit_hit ungraded reward minutes cost_usd started_at"


@dataclass(frozen=True)
class Detail:
    packed: dict[str, str]
    """By cell id: JSON, gzipped, in base 64."""
    limits: str
    """What is embedded and what is not, in words."""


def gather(results: Results) -> Detail:
    cells: dict[str, list[Row]] = {key: [] for key in results.catalog.current}
    rows = results.rows("trials", [*_COLUMNS.split(), *TOKENS])
    trials: dict[str, Row] = {row["attempt_id"]: row | {"scores": []} for row in rows}
    for trial in trials.values():
        cells.get(trial.pop("cell_id"), []).append(trial)
    for row in results.rows("scores", ["attempt_id", "metric", "value", "evidence"]):
        if trial := trials.get(row["attempt_id"]):  # a live run may have added one since
            trial["scores"].append([row["metric"], row["value"], clip(row["evidence"] or "")])
    limits = _embed(results.files, _by_priority(cells))
    return Detail({key: _pack(results.catalog.cells[key], own) for key, own in cells.items()}, limits)


def clip(text: str, limit: int = TEXT_CHARS) -> str:
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[… {len(text) - limit:,} characters left out …]\n{text[-limit // 2 :]}"


def _by_priority(cells: dict[str, list[Row]]) -> list[Row]:
    """Every cell's worst trial, then every cell's second worst, and so on."""
    ranked = [sorted(own, key=lambda trial: trial["reward"] or 0) for own in cells.values()]
    return [trial for _, trial in sorted((pair for own in ranked for pair in enumerate(own)), key=lambda pair: pair[0])]


def _embed(files: Files, trials: list[Row]) -> str:
    """Add transcripts and screenshots to the trials while there is room."""
    sizes, pictures = files.sizes("artifacts"), defaultdict(list)
    for name in sizes:
        if name.endswith(".png"):
            pictures[name.split("/")[1]].append(name)
    texts, images, text_room, image_room = [], [], TRANSCRIPT_BYTES, SCREENSHOT_BYTES
    for trial in trials:
        size = min(sizes.get(f"artifacts/{trial['attempt_id']}/transcript.jsonl", 0), TRANSCRIPT_CHARS)
        trial |= {"has_transcript": size > 0, "screenshots": [], "has_screenshots": len(pictures[trial["attempt_id"]])}
        if 0 < size <= text_room:
            text_room -= size
            texts.append(trial)
        for name in pictures[trial["attempt_id"]]:
            if sizes[name] <= image_room:
                image_room -= sizes[name]
                images.append((trial, name))
    files.each(lambda trial: trial.update(transcript=_events(read_transcript(files, trial["attempt_id"]))), texts)
    for (trial, name), data in zip(images, files.each(files.read, [name for _, name in images]), strict=True):
        trial["screenshots"].append([name.rpartition("/")[2], base64.b64encode(data).decode()])
    stored_texts, stored_images = (sum(trial[key] for trial in trials) for key in ("has_transcript", "has_screenshots"))
    return (
        f"This file holds {len(texts):,} of {stored_texts:,} transcripts (up to {TRANSCRIPT_BYTES // MB} MB) and "
        f"{len(images):,} of {stored_images:,} screenshots (up to {SCREENSHOT_BYTES // MB} MB), each cell's worst "
        f"trials first. A text over {TEXT_CHARS:,} characters, or a transcript over {TRANSCRIPT_CHARS:,}, loses its "
        "middle. The results folder has everything."
    )


def _events(events: list[Event]) -> list[tuple[str, str, str]]:
    """Each event's type, heading and text. A long transcript keeps its start and its end."""
    shown = [_event(event) for event in events]
    room, kept, order = TRANSCRIPT_CHARS, set(), sorted(range(len(shown)), key=lambda at: min(at, len(shown) - at - 1))
    for at in order:
        if (room := room - sum(map(len, shown[at]))) < 0:
            head = min(set(order) - kept)
            gap = len(shown) - len(kept)
            return [*shown[:head], ("gap", f"{gap:,} events left out", ""), *shown[head + gap :]]
        kept.add(at)
    return shown


def _event(event: Event) -> tuple[str, str, str]:
    who = [name for name in (event.role, event.agent) if name not in ("worker", MAIN)]
    heading = " · ".join(filter(None, [*who, event.type.replace("_", " "), event.tool, "error" * event.is_error]))
    text = json.dumps(event.arguments, ensure_ascii=False) if event.arguments else event.text
    return event.type, heading, clip(text)


def _pack(cell: Row, trials: list[Row]) -> str:
    config = {"labels": cell["labels"], **cell["columns"], **_masked(cell["config"]), "checks": cell["rules"]}
    content = {"config": config, "trials": sorted(trials, key=lambda trial: trial["trial"])}
    return base64.b64encode(gzip.compress(json.dumps(content, default=str).encode(), 4, mtime=0)).decode()


def _masked(value: Any, hide: bool = False) -> Any:
    """A report is passed around, and variables and headers can hold secrets."""
    if isinstance(value, dict):
        return {key: _masked(each, hide or key in HIDDEN) for key, each in value.items()}
    if isinstance(value, list):
        return [_masked(each, hide) for each in value]
    return "(hidden)" if hide else value
