"""What earlier releases stored, said in today's terms.

Stored runs must always open, so this is the one module of the framework that names what belongs
to a plugin: it does so as those releases did. "The first release" wrote format version 1 with
fewer fields. Rows with no `format_version` are older still.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

from soma_bench._model.findings import Failure, Score

Json = dict[str, Any]

TEST_GROUPS = ("fail_to_pass", "pass_to_pass")
"""Version 1 of a run's summary counts these, even if no task has them."""
UNMARKED_FILES = (
    "evaluation-summary.json",
    "predictions.jsonl",
    "run-plan.json",
    "image-plan.json",
    "benchmark-manifest.jsonl",
    "predictions.*@*.jsonl",
    "report.html",
    "scorecard.json",
    "scorecard.md",
    "valid-tasks.txt",
)
"""What the first release wrote in a run's folder, without noting that the files were its own."""

# An arm that was stored before these settings existed ran without them.
_LATER_SETTINGS = ("effort", "extra_body", "context_window")


def update_record(record: Json, fingerprint: Callable[[str, str], str]) -> None:
    """Bring the JSON of `run.json` up to date, in place."""
    record.setdefault("task_settings", {"hints": True})  # the first release always gave them
    for arm in record["arms"].values():
        _update_arm(arm, fingerprint)


def _update_arm(arm: Json, fingerprint: Callable[[str, str], str]) -> None:
    if arm.get("model"):
        arm["settings"] = dict.fromkeys(_LATER_SETTINGS) | arm.get("settings", {})
    settings = arm.get("settings", {})
    if "timeout" in settings:  # it had an agent
        settings.setdefault("agent_network", False)
    if arm.get("miner") and settings:
        arm["miner"].setdefault("variables", {})
        settings.setdefault("protect", "none")  # only our own compressor protected messages
        settings.setdefault("miner_view", "native")
    if "paths" not in arm:  # only what was mounted had a hash
        mounted = (arm.get("agent") or {}).get("mounts", {})
        at_own_path = [text for text in settings.get("command_mount", ()) if text in mounted]
        arm["paths"] = {path: mounted[path] for path in at_own_path}
    if "own_compressor" not in arm:
        arm["own_compressor"] = own_compressor_in(arm.get("agent") or {})
    if "variables" not in arm and settings.get("command_env"):  # it held their very values
        entries = [entry.partition("=") for entry in settings["command_env"]]
        settings["command_env"] = list(dict.fromkeys(name for name, _, _ in entries))
        given = {name: value for name, has_value, value in entries if has_value}
        arm["variables"] = {name: fingerprint(name, value) for name, value in given.items()}


def own_compressor_in(agent: Mapping[str, Any]) -> str | None:
    """Its name. In the first release a backend's `describe` said that it had one."""
    plugin = agent.get("plugin")
    return plugin.get("name") if isinstance(plugin, Mapping) and "off" in plugin else None


def image_is_built(facts: Mapping[str, Any]) -> bool:
    """From a sandbox's facts. In the first release only the image's name told."""
    return bool(facts.get("image_is_built", facts["image"].startswith("soma-bench-build:")))


def miner_of_row(metadata: Mapping[str, Any]) -> str | None:
    """For a row that names no arm."""
    if (metadata.get("plugin") or {}).get("enabled"):
        return "plugin"
    script = metadata.get("compression_script_path")
    if script and metadata.get("compression_enabled", True):
        return PurePath(script).stem
    return None


def failure_of_row(row: Mapping[str, Any]) -> Failure | None:
    """For a row that has only a `status`."""
    message = str(row.get("error") or row["status"])
    if row["status"] == "timeout":
        return Failure("budget", "run", message, "timeout")
    if row["status"] != "runtime-error":
        return None
    if "error_type" in (row.get("metadata") or {}):
        return Failure("infrastructure", "prepare", message)
    return Failure("agent", "run", message)


def score_of_evaluation(evaluation: Mapping[str, Any]) -> Score | None:
    """For a `patch_evaluation` with no typed score."""
    if evaluation.get("evaluator") == "explore" and "scores" in evaluation:
        return Score(evaluation["scores"]["f1_score"], name="f1_score", best=1)
    return None


def updated_usage(stored: Mapping[str, Any]) -> Json:
    """For a `token_usage` with no `cost_usd`. Its counts are flat, or nested under `total`."""
    total = stored.get("total") or {}
    usage = {"cache_creation_tokens": total.get("cache_write_tokens"), **total, **stored}
    cost = usage.get("cost")
    if isinstance(cost, dict):
        cost = cost.get("total")
    usage["cost_usd"] = cost or None  # an agent wrote 0 for a model whose price it lacked
    if usage.get("input_tokens") is not None:
        for name in ("cache_read_tokens", "cache_creation_tokens"):
            usage[name] = usage.get(name) or 0
    return usage
