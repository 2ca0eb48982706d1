"""The usage and compression events that a target prints on stdout."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from attrs import frozen

from soma_bench.files import loads

Json = dict[str, Any]

_UNFINISHED = ("error", "failed", "recovery_required", "needs_approval")


@frozen(kw_only=True)
class Printed:
    cost: float | None
    """The sum of the costs that were printed, which is all of it only if `complete`."""
    complete: bool
    tokens: int | None
    configurations: Sequence[tuple[object, object]]
    """The provider and model of each report."""
    context_metrics: Json | None


@frozen
class _Report:
    cost: float | None
    tokens: float | None
    configuration: tuple[object, object]
    finished: bool


def read_printed(stdout: str) -> Printed:
    objects = list(_objects(stdout))
    reports = [report for each in objects if (report := _report(each))]
    costs = [report.cost for report in reports if report.cost is not None]
    tokens = [report.tokens for report in reports if report.tokens is not None]
    complete = bool(reports) and all(r.finished and r.cost is not None for r in reports)
    metrics = _context_metrics(objects)
    if metrics and costs:
        costs.append(metrics["selector_cost_usd"] or 0)
        complete = complete and metrics["selector_usage_complete"]
    total = _amount(sum(costs)) if costs else None
    return Printed(
        cost=total,
        complete=complete and total is not None,
        tokens=sum(map(int, tokens)) if tokens and len(tokens) == len(reports) else None,
        configurations=[report.configuration for report in reports],
        context_metrics=metrics,
    )


def _objects(stdout: str) -> Iterator[Json]:
    """One JSON value, or JSON lines among any other output."""
    try:
        whole = loads(stdout)
    except ValueError:
        for line in stdout.split("\n"):
            if line.lstrip().startswith("{"):
                with suppress(ValueError):
                    yield loads(line)
    else:
        yield from filter(None, map(_object, whole if isinstance(whole, list) else [whole]))


def _report(event: Json) -> _Report | None:
    if event.get("type") == "message_end":
        message = _object(event.get("message"))
        if message.get("role") != "assistant":
            return None
        usage = _object(message.get("usage"))
        return _Report(
            _amount(_object(usage.get("cost")).get("total")),
            _amount(usage.get("totalTokens")),
            (message.get("provider"), message.get("model")),
            message.get("stopReason") not in ("error", "aborted"),
        )
    if "cost_usd" not in event:
        return None
    return _Report(
        _amount(event["cost_usd"]),
        _amount(event.get("total_tokens")),
        (event.get("provider"), event.get("model")),
        event.get("usage_complete", True) is True
        and event.get("stopped_reason") not in _UNFINISHED,
    )


def _context_metrics(objects: Sequence[Json]) -> Json | None:
    found: dict[str, list[Json]] = {"context_selection": [], "context_retrieval": []}
    for each in objects:
        nested = each.get("context_events")
        for event in [each, *map(_object, nested if isinstance(nested, list) else ())]:
            data = _object(event.get("data")) or event
            kind = data.get("kind") or event.get("type") or event.get("kind")
            found.get(str(kind).replace(".", "_"), []).append(data)
    selections, retrievals = found.values()
    if not selections and not retrievals:
        return None

    def saved(key: str) -> float:
        sizes = [(_amount(each.get("chars_before")), _amount(each.get(key))) for each in selections]
        return sum(max(0, a - b) for a, b in sizes if a is not None and b is not None)

    spends = [_amount(each.get("spend_usd")) for each in selections if each.get("scorer_calls")]
    return {
        "selection_events": len(selections),
        "retrieval_events": len(retrievals),
        "retrieval_failures": sum(each.get("success") is not True for each in retrievals),
        "scorer_calls": sum(_amount(each.get("scorer_calls")) or 0 for each in selections),
        "selector_usage_complete": None not in spends,
        "selector_cost_usd": None if None in spends else sum(spend or 0 for spend in spends),
        "actual_chars_saved": saved("chars_after"),
        "proposed_chars_saved": saved("proposed_chars_after"),
        "measurement": "characters as the target counts them, not tokens",
    }


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _amount(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return value if 0 <= value <= sys.float_info.max else None
