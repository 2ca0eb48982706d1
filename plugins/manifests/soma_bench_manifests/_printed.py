"""The usage and compression events that a target prints on stdout.

A target may print anything, so nothing here trusts a value to have its documented type.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from attrs import frozen

from soma_bench.files import loads

Json = dict[str, Any]

_UNFINISHED = ("error", "failed", "recovery_required", "needs_approval")
_PI_UNFINISHED = ("error", "aborted")


@frozen(kw_only=True)
class Printed:
    """All that one attempt's stdout says about its usage."""

    cost: float | None
    """The sum of the costs that were printed, which is all of it only if `complete`."""
    complete: bool
    tokens: int | None
    configurations: Sequence[tuple[object, object]]
    """The provider and model of each report."""
    context_metrics: Json | None


@frozen(kw_only=True)
class _UsageReport:
    cost: float | None
    tokens: float | None
    configuration: tuple[object, object]
    finished: bool


def read_printed(stdout: str) -> Printed:
    """Add up the reports of usage in a target's output. With none, its cost is unknown."""
    objects = list(_objects(stdout))
    reports = list(filter(None, map(_usage_report, objects)))
    costs = [report.cost for report in reports if report.cost is not None]
    complete = len(costs) == len(reports) and all(report.finished for report in reports)

    metrics = _context_metrics(objects)
    if metrics and costs:
        costs.append(metrics["selector_cost_usd"] or 0)
        complete = complete and metrics["selector_usage_complete"]
    total = _amount(sum(costs)) if costs else None  # the sum may overflow
    return Printed(
        cost=total,
        complete=complete and total is not None,
        tokens=_total_tokens(reports),
        configurations=[report.configuration for report in reports],
        context_metrics=metrics,
    )


def _objects(stdout: str) -> Iterator[Json]:
    """Stdout is one JSON value, or has JSON lines among any other output."""
    try:
        whole = loads(stdout)
    except ValueError:
        yield from _objects_in_lines(stdout)
        return
    yield from map(_object, whole if isinstance(whole, list) else [whole])


def _objects_in_lines(stdout: str) -> Iterator[Json]:
    for line in stdout.split("\n"):  # `splitlines` would also split inside a JSON string
        if line.lstrip().startswith("{"):
            with suppress(ValueError):
                yield loads(line)


def _usage_report(event: Json) -> _UsageReport | None:
    if event.get("type") == "message_end":
        return _pi_report(_object(event.get("message")))
    if "cost_usd" not in event:
        return None
    says_complete = event.get("usage_complete", True) is True
    return _UsageReport(
        cost=_amount(event["cost_usd"]),
        tokens=_amount(event.get("total_tokens")),
        configuration=(event.get("provider"), event.get("model")),
        finished=says_complete and event.get("stopped_reason") not in _UNFINISHED,
    )


def _pi_report(message: Json) -> _UsageReport | None:
    """The Pi agent prints each message, and those of the assistant have usage."""
    if message.get("role") != "assistant":
        return None
    usage = _object(message.get("usage"))
    return _UsageReport(
        cost=_amount(_object(usage.get("cost")).get("total")),
        tokens=_amount(usage.get("totalTokens")),
        configuration=(message.get("provider"), message.get("model")),
        finished=message.get("stopReason") not in _PI_UNFINISHED,
    )


def _total_tokens(reports: Sequence[_UsageReport]) -> int | None:
    counts = [int(report.tokens) for report in reports if report.tokens is not None]
    if not reports or len(counts) < len(reports):
        return None
    return sum(counts)


def _context_metrics(objects: Sequence[Json]) -> Json | None:
    """What a target says of its own compression, in the form of superqode's reports."""
    events = list(_context_events(objects))
    selections = [data for kind, data in events if kind == "context_selection"]
    retrievals = [data for kind, data in events if kind == "context_retrieval"]
    if not selections and not retrievals:
        return None
    spends = [_amount(each.get("spend_usd")) for each in selections if each.get("scorer_calls")]
    is_spend_known = None not in spends
    return {
        "selection_events": len(selections),
        "retrieval_events": len(retrievals),
        "retrieval_failures": sum(each.get("success") is not True for each in retrievals),
        "scorer_calls": sum(_amount(each.get("scorer_calls")) or 0 for each in selections),
        "selector_usage_complete": is_spend_known,
        "selector_cost_usd": sum(filter(None, spends)) if is_spend_known else None,
        "actual_chars_saved": sum(_saved(each, "chars_after") for each in selections),
        "proposed_chars_saved": sum(_saved(each, "proposed_chars_after") for each in selections),
        "measurement": "characters as the target counts them, not tokens",
    }


def _context_events(objects: Sequence[Json]) -> Iterator[tuple[str, Json]]:
    """The kind and fields of each event, which stands alone or in a list `context_events`."""
    for each in objects:
        events = [each]
        if isinstance(each.get("context_events"), list):
            events += map(_object, each["context_events"])
        for event in events:
            data = _object(event.get("data")) or event
            kind = data.get("kind") or event.get("type") or event.get("kind")
            yield str(kind).replace(".", "_"), data


def _saved(selection: Json, key_of_after: str) -> float:
    before, after = _amount(selection.get("chars_before")), _amount(selection.get(key_of_after))
    if before is None or after is None:
        return 0
    return max(0, before - after)


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _amount(value: object) -> float | None:
    """A finite number of 0 or more, or else None."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return value if 0 <= value <= sys.float_info.max else None
