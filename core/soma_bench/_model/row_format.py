"""`Result` to and from a row of `output.jsonl`. Fields are added to the format, never renamed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from attrs import asdict, fields_dict

from soma_bench._model import older_formats
from soma_bench._model.findings import Capture, Compression, Evaluation, Failure, Score
from soma_bench._model.usage import (
    MINER_MODEL,
    CallFigures,
    ModelUsage,
    ServiceUsage,
    StepCounts,
    Usage,
)
from soma_bench.fields import structure
from soma_bench.layout import BASELINE

if TYPE_CHECKING:
    from soma_bench._model.results import Result

Json = dict[str, Any]

FORMAT_VERSION = 1
_TOKENS = ("input_tokens", "cache_read_tokens", "cache_creation_tokens", "output_tokens")
_AS_THEY_ARE = ("model", "agent_setup", "task_sha256", "run_dir", "attempt_dir")
_NOT_EVALUATED = {"status": "not-evaluated"}
TYPED_METADATA = frozenset(
    {*_AS_THEY_ARE, "token_usage", "earlier_token_usage", "call_figures", "agent_summaries"}
    | {"compression", "patch_capture", "patch_evaluation", "seconds", "warnings", "service_usage"}
    | {"attempt_cost_usd", "miner_call_figures", "step_counts"}
)
"""The keys of a row's `metadata` that hold fields of `Result`."""


def to_row(result: Result) -> Json:
    """A result as a row."""
    failure = result.failure
    return {
        "format_version": FORMAT_VERSION,
        "benchmark_id": result.benchmark_id,
        "instance_id": result.instance_id,
        "runtime_backend": result.runtime_backend,
        "arm": result.arm,
        "repetition": result.repetition,
        "status": result.status,
        **({"error": failure.message[:400]} if failure else {}),
        "failure": failure and asdict(failure, filter=lambda f, value: value != f.default),
        "metadata": {
            **result.metadata,
            **{name: getattr(result, name) for name in _AS_THEY_ARE},
            "attempt_cost_usd": result.total_usage.cost,
            "token_usage": usage_to_json(result.usage),
            "earlier_token_usage": usage_to_json(result.earlier_usage),
            "service_usage": {name: asdict(used) for name, used in result.service_usage.items()},
            "call_figures": _calls_to_json(result.calls),
            "miner_call_figures": _calls_to_json(result.miner_calls),
            "step_counts": result.step_counts and asdict(result.step_counts),
            "agent_summaries": result.summaries,
            "compression": asdict(result.compression),
            "patch_capture": _capture_to_json(result.capture),
            "patch_evaluation": _evaluation_to_json(result),
            "seconds": dict(result.seconds),
            "warnings": list(result.warnings),
        },
    }


def fields_of_row(row: Mapping[str, Any], run_dir: str | None) -> Json:
    """The fields of the result that a row stands for. Its paths are moved under `run_dir`."""
    if row.get("format_version", 0) > FORMAT_VERSION:
        raise ValueError("a newer SOMA Bench wrote this row; upgrade to read it")
    # Each typed part is taken out of this, and what is left is the result's `metadata`.
    rest = dict(row.get("metadata") or {})
    if run_dir and rest.get("run_dir") not in (None, run_dir):
        rest = _moved(rest, rest["run_dir"], run_dir)
    rest.pop("attempt_cost_usd", None)  # it is a sum of other fields
    counts = rest.pop("step_counts", None)
    miner = None if "arm" in row else older_formats.miner_of_row(rest)
    return {
        "instance_id": row["instance_id"],
        "benchmark_id": row.get("benchmark_id") or row["instance_id"],
        "runtime_backend": str(row.get("runtime_backend", "unknown")),
        "arm": row.get("arm", miner or BASELINE),
        "repetition": int(row.get("repetition", 1)),
        "status": row["status"],
        "failure": _failure(row),
        "usage": usage_from_json(rest.pop("token_usage", None) or {}),
        "earlier_usage": usage_from_json(rest.pop("earlier_token_usage", usage_to_json(Usage()))),
        "service_usage": services_from_json(rest.pop("service_usage", None) or {}),
        "calls": _calls_from_json(rest.pop("call_figures", None)),
        "miner_calls": _calls_from_json(rest.pop("miner_call_figures", None)),
        "step_counts": structure(counts, StepCounts) if counts else None,
        "summaries": rest.pop("agent_summaries", None),
        "compression": structure(rest.pop("compression", None) or {"miner": miner}, Compression),
        "capture": _capture(dict(rest.pop("patch_capture", None) or {})),
        "evaluation": _evaluation(dict(rest.pop("patch_evaluation", None) or _NOT_EVALUATED)),
        "seconds": rest.pop("seconds", {}),
        "warnings": tuple(rest.pop("warnings", ())),
        **{name: rest.pop(name, None) for name in _AS_THEY_ARE},
        "metadata": rest,
    }


def usage_to_json(usage: Usage) -> Json:
    """Usage as rows and summaries have it. `total` repeats the counts for older parsers."""
    flat = {name: getattr(usage, name) for name in _TOKENS}
    total = flat | {"total_tokens": usage.total_tokens, "cost": usage.cost}
    total["cache_write_tokens"] = total.pop("cache_creation_tokens")
    return flat | {
        "total": total,
        "cost_usd": usage.cost,
        "model_calls_count": usage.calls,
        "failed_calls_count": usage.failed_calls,
        "unknown_calls_count": usage.unknown_calls,
        "known_tokens": usage.known_tokens,
        "known_cost_usd": usage.known_cost,
        "estimated_tokens": usage.estimated_tokens,
        "estimated_cost_usd": usage.estimated_cost,
        "source": "proxy",
    }


def usage_from_json(stored: Mapping[str, Any]) -> Usage:
    """The usage of a row of any release."""
    if "cost_usd" not in stored:
        stored = older_formats.updated_usage(stored)
    tokens = {name: stored.get(name) for name in _TOKENS}
    cost = stored["cost_usd"]
    return Usage(
        **{name: None if count is None else int(count) for name, count in tokens.items()},
        cost=None if cost is None else float(cost),
        calls=int(stored.get("model_calls_count") or 0),
        failed_calls=stored.get("failed_calls_count", 0),
        unknown_calls=stored.get("unknown_calls_count", 0),
        known_tokens=stored.get("known_tokens", sum(filter(None, tokens.values()))),
        known_cost=stored.get("known_cost_usd", cost or 0.0),
        estimated_tokens=stored.get("estimated_tokens", 0),
        estimated_cost=stored.get("estimated_cost_usd", 0.0),
    )


def services_from_json(stored: Mapping[str, Any]) -> dict[str, ServiceUsage]:
    """The `service_usage` of a row or a summary."""
    return {
        name: structure(used, ModelUsage if name == MINER_MODEL else ServiceUsage)
        for name, used in stored.items()
    }


def _calls_to_json(calls: Sequence[CallFigures]) -> Json | None:
    """A list for each field, since the names would be most of a list of objects."""
    if not calls:
        return None
    return {name: [getattr(call, name) for call in calls] for name in fields_dict(CallFigures)}


def _calls_from_json(columns: Mapping[str, Sequence[Any]] | None) -> tuple[CallFigures, ...]:
    if not columns:
        return ()
    names = list(fields_dict(CallFigures))
    rows = zip(*(columns[name] for name in names), strict=True)
    return tuple(CallFigures(**dict(zip(names, row, strict=True))) for row in rows)


def _failure(row: Mapping[str, Any]) -> Failure | None:
    if "failure" not in row:
        return older_formats.failure_of_row(row)
    return structure(row["failure"], Failure) if row["failure"] else None


def _take_warnings(stored: Json) -> tuple[str, ...]:
    """A grader's own details may hold something else under that name, such as a count."""
    return tuple(stored.pop("warnings")) if isinstance(stored.get("warnings"), list) else ()


def _capture_to_json(capture: Capture) -> Json:
    typed = asdict(capture, recurse=False) | {"warnings": list(capture.warnings) or None}
    del typed["details"]
    return {**capture.details, **_present(typed)}


def _capture(stored: Json) -> Capture:
    warnings = _take_warnings(stored)
    typed = {name: stored.pop(name) for name in fields_dict(Capture) if name in stored}
    return Capture(**typed, warnings=warnings, details=stored)


def _evaluation_to_json(result: Result) -> Json:
    evaluation = result.evaluation
    # A loss that was never tested says so too, or a table of the rows would leave it out.
    resolved = False if result.solved is False else evaluation.resolved
    typed = {
        "status": evaluation.status,
        "resolved": resolved,
        "doubt": evaluation.doubt,
        _reason_key(evaluation.status): evaluation.reason,
        "warnings": list(evaluation.warnings) or None,
    }
    stored = {**evaluation.details, **_present(typed)}
    if evaluation.score:
        scale = asdict(evaluation.score)
        stored |= {"score": scale.pop("value"), "score_scale": scale}
    return stored


def _reason_key(status: str) -> str:
    return "error" if status == "error" else "reason"


def _evaluation(stored: Json) -> Evaluation:
    status = stored.pop("status")
    reason = stored.pop(_reason_key(status), None)
    resolved = stored.pop("resolved", (stored.get("summary") or {}).get("resolved"))
    if not isinstance(resolved, bool | None):
        raise ValueError(f"`resolved` is {resolved!r}, not true or false")
    if status == "skipped-empty-patch":
        resolved = False
    elif status != "completed":
        resolved = None
    return Evaluation(
        status=status,
        resolved=resolved,
        score=_score(stored),
        doubt=stored.pop("doubt", None),
        reason=reason,
        warnings=_take_warnings(stored),
        details=stored,
    )


def _score(stored: Json) -> Score | None:
    if "score_scale" not in stored:
        return older_formats.score_of_evaluation(stored)
    return structure({"value": stored.pop("score"), **stored.pop("score_scale")}, Score)


def _present(values: Json) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def _moved(value: Any, old: str, new: str) -> Any:
    if isinstance(value, dict):
        return {name: _moved(each, old, new) for name, each in value.items()}
    if isinstance(value, list):
        return [_moved(each, old, new) for each in value]
    if isinstance(value, str) and (value == old or value.startswith(old + "/")):
        return new + value[len(old) :]
    return value
