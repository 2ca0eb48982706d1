"""The totals of a run, and its patches in SWE-bench's format."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from attrs import define, field

from soma_bench._model.results import Result, Usage
from soma_bench._model.row_format import usage_to_json
from soma_bench.files import dumps, safe_name, write_atomically


@define
class _Tally:
    statuses: Counter[str] = field(factory=Counter)
    failures: Counter[str] = field(factory=Counter)
    set_aside: Counter[str] = field(factory=Counter)
    evaluations: Counter[str] = field(factory=Counter)
    counts: Counter[str] = field(factory=Counter)
    usage: Usage = Usage()

    def add(self, result: Result) -> None:
        self.statuses[result.status] += 1
        self.evaluations[result.evaluation.status] += 1
        if result.failure:
            self.failures[result.failure.kind] += 1
        if result.set_aside_for:
            self.set_aside[result.set_aside_for] += 1
        self.usage += result.usage
        self.counts["resolved_count"] += result.solved is True
        self.counts["unresolved_count"] += result.solved is False
        self.counts["rows_with_changes"] += result.capture.has_changes is True
        self.counts["rows_without_changes"] += result.capture.has_changes is False
        tests = result.evaluation.details.get("summary") or {}
        for group in ("fail_to_pass", "pass_to_pass"):
            for part in ("success", "total"):
                self.counts[f"{group}_{part}"] += (tests.get(group) or {}).get(part) or 0

    def to_json(self) -> dict[str, Any]:
        def counted(*names: str) -> dict[str, int]:
            return {name: self.counts[name] for name in names}

        return {
            "row_count": self.statuses.total(),
            "status_counts": dict(self.statuses),
            "failure_counts": dict(self.failures),
            "set_aside_counts": dict(self.set_aside),
            "patch_capture": counted("rows_with_changes", "rows_without_changes"),
            "patch_evaluation": {"status_counts": dict(self.evaluations)}
            | counted("resolved_count", "unresolved_count")
            | counted("fail_to_pass_success", "fail_to_pass_total")
            | counted("pass_to_pass_success", "pass_to_pass_total"),
            "token_usage": usage_to_json(self.usage),
        }


def summarise(results: Iterable[Result], record: Mapping[str, Any]) -> dict[str, Any]:
    whole, earlier = _Tally(), Usage()
    arms = defaultdict(_Tally, {name: _Tally() for name in record.get("arms", ())})
    for result in results:
        whole.add(result)
        arms[result.arm].add(result)
        earlier += result.earlier_usage
    return whole.to_json() | {
        "arms": {name: tally.to_json() for name, tally in arms.items()},
        # The record also knows of attempts that were cut short and have no row yet.
        "total_spent": record.get("total_spent") or usage_to_json(whole.usage + earlier),
        "halted": record.get("halted"),
    }


def write_predictions(folder: Path, results: Iterable[Result], first_arm: str) -> None:
    """One file per arm and repetition, since SWE-bench takes one patch for a task."""
    groups: defaultdict[tuple[str, int], list[tuple[str, str, str]]] = defaultdict(list)
    for result in results:
        # Even with no entry, since an earlier start's file may hold a patch that was redone.
        entries = groups[result.arm, result.repetition]
        if result.has_answer and result.capture.patch_path:
            label = "__".join(filter(None, [result.runtime_backend, result.arm, result.model]))
            entries.append((result.instance_id, label, result.capture.patch_path))
    for (arm, repetition), entries in groups.items():
        suffix = "" if (arm, repetition) == (first_arm, 1) else f".{safe_name(arm)}@{repetition}"
        lines = (_prediction(*entry) for entry in entries if Path(entry[2]).is_file())
        path = folder / f"predictions{suffix}.jsonl"
        if entries or path.exists():
            write_atomically(path, lines)


def _prediction(instance_id: str, label: str, path: str) -> bytes:
    patch = Path(path).read_bytes().decode(errors="surrogateescape")
    row = {"instance_id": instance_id, "model_name_or_path": label, "model_patch": patch}
    return dumps(row) + b"\n"
