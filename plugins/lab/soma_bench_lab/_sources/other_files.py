"""Naming the files that lie beside recordings, or look like them, but cannot be replayed."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from soma_bench.messages import blocks
from soma_bench_lab._sources import saved

_PATCHES = "predictions, which hold patches but no messages"
_EVENTS = "an event log of OpenHands, which is not read; Harbor can convert it to ATIF"

# Each kind, by keys that its first object has.
_KINDS = (
    ({"model_patch"}, _PATCHES),
    ({"problem_statement"}, "a list of tasks"),
    ({"test_result", "history"}, _EVENTS),
    ({"id", "source", "action"}, _EVENTS),
    ({"id", "source", "observation"}, _EVENTS),
    ({"id", "source", "kind"}, _EVENTS),
    ({"runtime_backend", "instance_id"}, "the results of a run, whose calls are in its folder"),
    ({"trial_name"}, "Harbor's result or settings of a trial, whose calls are in its folder"),
    ({"job_name"}, "Harbor's settings of a job, whose calls are in its folder"),
    ({"n_total_trials"}, "Harbor's result of a job, whose calls are in its folder"),
    ({"resolved_ids"}, "a report of grading"),
    ({"resolved", "generated"}, "a report of grading"),
    ({"type", "subtype", "session_id"}, "what Claude Code prints; its logs are in ~/.claude"),
    ({"type", "thread_id"}, "what Codex prints; its logs are in ~/.codex"),
    ({"sessionId", "projectHash"}, "a log of Gemini CLI, which is not read"),
    ({"conversations"}, 'in ShareGPT\'s form; give each row "messages" with a role and content'),
)


_BY_SUFFIX = {
    ".parquet": "a Parquet file; save its rows as JSON Lines",
    ".eval": "a log of Inspect, which is not read",
    **dict.fromkeys((".gz", ".tar", ".tgz", ".zip", ".zst"), "an archive; unpack it"),
    **dict.fromkeys((".yaml", ".yml", ".toml"), "settings or a demonstration, with no calls"),
    **dict.fromkeys((".diff", ".patch"), "a patch"),
    **dict.fromkeys((".cast", ".log", ".pane"), "a log for people to read"),
}


def kind_by_name(path: Path) -> str | None:
    """What a file that holds no JSON object seems to be."""
    return _BY_SUFFIX.get(path.suffix.lower())


def kind_of(row: Mapping[str, Any]) -> str | None:
    """What a file with this first object seems to be, as words that follow "seems to be"."""
    if "messages" in row and "projectHash" not in row:
        return None
    for keys, kind in _KINDS:
        if keys <= row.keys():
            return kind
    if any("source" in each for each in blocks(dict(row), field="history")):
        return _EVENTS
    if str(saved.part(row, "meta").get("schema_version")).startswith("ATIF"):
        return "in the draft of ATIF 2, which is not read; give the trajectory.json of version 1"
    match next(iter(row.values()), None):  # one entry for each task
        case {"model_patch": _}:
            return _PATCHES
        case {"resolved": _}:
            return "a report of grading"
    return None
