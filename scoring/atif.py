"""A trial as a trajectory in Harbor's Agent Trajectory Interchange Format."""

import json
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from .tables import Row
from .transcript import MAIN, Event
from .trial import Trial

VERSION = "ATIF-v1.8"
_Json = dict[str, Any]
_METRICS = {
    "prompt_tokens": ("input_tokens", "cache_read_tokens", "cache_write_tokens"),
    "completion_tokens": ("output_tokens",),
    "cached_tokens": ("cache_read_tokens",),
    "cost_usd": ("cost_usd",),
}
_NOTES = "final_metrics covers all of the worker's calls: its sub-agents' and the harness's own (`side`) too."


def to_atif(trial: Trial) -> _Json:
    """The worker's conversation. Sub-agents and the harness's errands are embedded trajectories."""
    return atif_of(trial.transcript, trial.calls, trial.cell["columns"], trial.attempt)


def atif_of(transcript: Sequence[Event], calls: Sequence[Row], cell: Row, attempt: Row) -> _Json:
    calls = [row for row in calls if row["role"] == "worker"]
    parents = _parents(transcript)

    def trajectory(agent: str, own: list[Row]) -> _Json:
        steps = _steps([event for event in transcript if event.agent == agent], calls, parents)
        harness = {"name": cell["worker_harness"], "version": cell["harness_version"] or ""}
        model = cell["worker_model"] if agent == MAIN else next((row["model"] for row in own), None)
        totals = {f"total_{name}": value for name, value in _sums(own).items()}
        return {
            "schema_version": VERSION,
            "session_id": attempt["attempt_id"],
            "trajectory_id": agent,
            "agent": harness | _present(model_name=model),
            "steps": [{"step_id": n, **step} for n, step in enumerate(steps, 1)],
            "final_metrics": totals | {"total_steps": len(steps)},
        }

    others = dict.fromkeys(event.agent for event in transcript if event.agent != MAIN)
    embedded = [trajectory(agent, [row for row in calls if row.get("agent") == agent]) for agent in others]
    extra = {key: attempt.get(key) for key in ("cell_id", "trial", "status")}
    return trajectory(MAIN, calls) | _present(notes=_NOTES, extra=extra, subagent_trajectories=embedded)


def _steps(events: Sequence[Event], calls: Sequence[Row], parents: dict[int, list[str]]) -> list[_Json]:
    steps: list[_Json] = []
    replies: dict[str, _Json] = {}
    results: dict[str, _Json] = {}
    """What awaits each tool call's result, by the call's id."""
    ids, request = Counter[str](), None
    for event in events:
        if event.type in ("system", "user"):
            steps.append({"source": event.type, "message": event.text, "extra": {"turn": event.turn}})
            request = None
        elif event.type == "tool_result":
            result = {"content": event.text, **_present(extra={"is_error": True} if event.is_error else None)}
            if event.call_id in results:
                results.pop(event.call_id).update(result)
            else:
                steps.append({"source": "system", "message": "", "observation": {"results": [result]}})
            request = None
        else:
            if event.request != request:
                steps.append({"source": "agent", "message": "", "extra": {"turn": event.turn}})
                replies[request := event.request] = steps[-1]
            step = steps[-1]
            if event.type == "tool_call":
                ids[event.call_id] += 1  # ids can repeat on the wire
                unique = event.call_id + (f"#{ids[event.call_id]}" if ids[event.call_id] > 1 else "")
                results[event.call_id] = _add_call(step, event, unique, parents.get(id(event), []))
            else:
                key = "message" if event.type == "assistant" else "reasoning_content"
                step[key] = "\n".join(filter(None, [step.get(key), event.text]))
    for row in calls:
        if step := replies.get(row["call_id"]):
            extra = _present(**{key: row.get(key) for key in ("cache_write_tokens", "reasoning_tokens", "billed_usd")})
            step |= _present(model_name=row["model"], timestamp=_iso(row.get("started_at")), llm_call_count=1)
            step["metrics"] = _sums([row]) | _present(extra=extra)
    return steps or [{"source": "system", "message": "No conversation with a model was recorded."}]


def _add_call(step: _Json, event: Event, call_id: str, children: list[str]) -> _Json:
    """Add a tool call, and return the place for its result."""
    extra = _present(kind=event.kind, target=event.target, raw_arguments=event.text)
    call = {"tool_call_id": call_id, "function_name": event.tool, "arguments": event.arguments}
    step.setdefault("tool_calls", []).append(call | _present(extra=extra))
    references = [{"trajectory_id": child} for child in children]
    result = {"source_call_id": call_id, **_present(subagent_trajectory_ref=references)}
    step.setdefault("observation", {"results": []})["results"].append(result)
    return result


def _parents(events: Sequence[Event]) -> dict[int, list[str]]:
    """The sub-agents that each tool call started, by the event's `id`.

    The wire does not say. It is the earlier call that holds the sub-agent's prompt, one that has no
    sub-agent yet if possible.
    """
    parents: dict[int, list[str]] = {}
    spawns: list[Event] = []
    placed = {MAIN}
    for event in events:
        if event.kind == "agent":
            spawns.append(event)
        elif event.type == "user" and event.agent not in placed and event.agent.startswith("sub-"):
            prompt = event.text.rpartition("\nPayload:\n")[2].strip()[:200]
            forms = [once := json.dumps(prompt)[1:-1], json.dumps(once)[1:-1]]  # twice, inside a script
            holders = [each for each in spawns if prompt and any(form in json.dumps(each.arguments) for form in forms)]
            if holders:
                parent = next((each for each in holders if id(each) not in parents), holders[-1])
                parents.setdefault(id(parent), []).append(event.agent)
                placed.add(event.agent)
    return parents


def _sums(rows: Sequence[Row]) -> _Json:
    """A sum with an unknown part is left out."""
    parts = {name: [row.get(column) for row in rows for column in columns] for name, columns in _METRICS.items()}
    return {name: sum(filter(None, values)) for name, values in parts.items() if values and None not in values}


def _iso(moment: datetime | int | None) -> str | None:
    if isinstance(moment, int):
        return datetime.fromtimestamp(moment / 1000, UTC).isoformat()
    return moment.replace(tzinfo=UTC).isoformat() if moment else None


def _present(**fields: Any) -> _Json:
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}
