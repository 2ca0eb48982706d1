"""`Result` to and from a row of `output.jsonl`. Fields are added to the format, never renamed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, TypeVar

from attrs import asdict, fields, fields_dict

from soma_bench._model.results import (
    CallFigures,
    Capture,
    Compression,
    Evaluation,
    Failure,
    Result,
    Score,
    Usage,
)

T = TypeVar("T")
Json = dict[str, Any]

FORMAT_VERSION = 1
_TOKENS = ("input_tokens", "cache_read_tokens", "cache_creation_tokens", "output_tokens")
_AS_THEY_ARE = ("model", "task_sha256", "run_dir", "attempt_dir")


def to_row(result: Result) -> Json:
    evaluation, failure = result.evaluation, result.failure
    reason = {"error" if evaluation.status == "error" else "reason": evaluation.reason}
    # A loss that was never tested says so too, or a table of the rows would leave it out.
    resolved = False if result.solved is False else evaluation.resolved
    verdict = _present({"resolved": resolved, "doubt": evaluation.doubt} | reason)
    if evaluation.score:
        scale = asdict(evaluation.score)
        verdict |= {"score": scale.pop("value"), "score_scale": scale}
    capture = _present(asdict(result.capture, filter=lambda field, _: field.name != "details"))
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
            "token_usage": usage_to_json(result.usage),
            "earlier_token_usage": usage_to_json(result.earlier_usage),
            "call_figures": _calls_to_json(result.calls),
            "agent_summaries": result.summaries,
            "compression": asdict(result.compression),
            "patch_capture": {**result.capture.details, **capture},
            "patch_evaluation": {**evaluation.details, "status": evaluation.status, **verdict},
            "seconds": dict(result.seconds),
            "warnings": list(result.warnings),
        },
    }


def from_row(row: Mapping[str, Any], run_dir: str | None) -> Result:
    if row.get("format_version", 0) > FORMAT_VERSION:
        raise ValueError("a newer SOMA Bench wrote this row; upgrade to read it")
    rest = dict(row.get("metadata") or {})
    if run_dir and rest.get("run_dir") not in (None, run_dir):
        rest = _moved(rest, rest["run_dir"], run_dir)
    backend = str(row.get("runtime_backend", "unknown"))
    old_miner = None if "arm" in row else _miner_of_old_row(rest)
    evaluation = dict(rest.pop("patch_evaluation", None) or {"status": "not-evaluated"})
    capture = dict(rest.pop("patch_capture", None) or {})
    known = {f.name: capture.pop(f.name) for f in fields(Capture) if f.name in capture}
    return Result(
        instance_id=row["instance_id"],
        benchmark_id=row.get("benchmark_id") or row["instance_id"],
        runtime_backend=backend,
        arm=row.get("arm", old_miner or "baseline"),
        repetition=int(row.get("repetition", 1)),
        status=row["status"],
        failure=_failure(row),
        usage=usage_from_json(rest.pop("token_usage", None) or {}),
        earlier_usage=usage_from_json(rest.pop("earlier_token_usage", usage_to_json(Usage()))),
        calls=_calls_from_json(rest.pop("call_figures", None)),
        summaries=rest.pop("agent_summaries", None),
        compression=_record(Compression, rest.pop("compression", None) or {"miner": old_miner}),
        capture=Capture(**known, details=capture),
        evaluation=_evaluation(evaluation),
        seconds=rest.pop("seconds", {}),
        warnings=tuple(rest.pop("warnings", ())),
        **{name: rest.pop(name, None) for name in _AS_THEY_ARE},
        metadata=rest,
    )


def usage_to_json(usage: Usage) -> Json:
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
    """Also reads the two forms from before `format_version`: flat, and nested under `total`."""
    total = stored.get("total") or {}
    counts = {"cache_creation_tokens": total.get("cache_write_tokens")} | total | dict(stored)
    tokens = {name: counts.get(name) for name in _TOKENS}
    cost = counts.get("cost_usd", counts.get("cost"))
    if "cost_usd" not in stored:
        cost = cost.get("total") if isinstance(cost, dict) else cost
        cost = cost or None  # OpenClaw writes 0 for a model whose price it lacks
        if tokens["input_tokens"] is not None:
            tokens |= {name: tokens[name] or 0 for name in _TOKENS[1:3]}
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


def _miner_of_old_row(metadata: Json) -> str | None:
    if (metadata.get("plugin") or {}).get("enabled"):
        return "plugin"
    script = metadata.get("compression_enabled", True) and metadata.get("compression_script_path")
    return PurePath(script).stem if script else None


def _failure(row: Mapping[str, Any]) -> Failure | None:
    if "failure" in row:
        return _record(Failure, row["failure"]) if row["failure"] else None
    message = str(row.get("error") or row["status"])
    if row["status"] == "timeout":
        return Failure("budget", "run", message, "timeout")
    if row["status"] != "runtime-error":
        return None
    if "error_type" in (row.get("metadata") or {}):
        return Failure("infrastructure", "prepare", message)
    return Failure("agent", "run", message)


def _evaluation(stored: Json) -> Evaluation:
    status = stored.pop("status")
    reason = stored.pop("error" if status == "error" else "reason", None)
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
        details=stored,
    )


def _score(stored: Json) -> Score | None:
    if "score_scale" in stored:
        return _record(Score, {"value": stored.pop("score"), **stored.pop("score_scale")})
    if stored.get("evaluator") == "explore" and "scores" in stored:  # of the first release
        return Score(stored["scores"]["f1_score"], name="f1_score", best=1)
    return None


def _record(kind: type[T], stored: Mapping[str, Any]) -> T:
    import cattrs

    try:
        return cattrs.structure(stored, kind)
    except cattrs.BaseValidationError as error:
        faults = cattrs.transform_error(error, kind.__name__.lower())
        raise ValueError("; ".join(faults)) from None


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
