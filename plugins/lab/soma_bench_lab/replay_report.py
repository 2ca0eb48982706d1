"""The result of a replay, as JSON and as tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from attrs import asdict

from soma_bench_lab.bench import printable
from soma_bench_lab.billing import Bill
from soma_bench_lab.replay import Outcome

Json = dict[str, Any]

CAVEAT = (
    "Replay holds the agent's behaviour fixed, so it tells nothing about the resolve rate, nor "
    "about turns that an agent would spend on reading again what was cut."
)
COLUMNS = ("Changed calls", "Raw saved", "Weighted saved", "Cost saved", "Prefix breaks")
_CONVERSATIONS_SHOWN = 20
_FAULTS_SHOWN = 5
_MEASURES = ("raw_tokens", "weighted_tokens", "cost")


def summary(outcomes: Sequence[Outcome]) -> Json:
    """The figures of one miner over some conversations."""
    whole = [each for each in outcomes if not each.ended_early]
    before = sum((each.before for each in outcomes), Bill())
    after = sum((each.after for each in outcomes), Bill())
    seconds = sorted(each for outcome in outcomes for each in outcome.seconds)
    ranks = {"median": 0.5, "p95": 0.95, "max": 1}
    return {
        "calls": sum(each.calls for each in outcomes),
        "changed": sum(each.changed for each in outcomes),
        "skipped": sum(each.skipped for each in outcomes),
        "failed": sum(len(each.faults) for each in outcomes),
        "ended_early": len(outcomes) - len(whole),
        "before": _bill(before) if whole else None,
        "after": _bill(after) if whole else None,
        "saved": {key: _saved(getattr(before, key), getattr(after, key)) for key in _MEASURES},
        "prefix_breaks": sum(len(each.breaks) for each in outcomes),
        "latency_ms": {
            name: round(1000 * seconds[round(rank * (len(seconds) - 1))], 2) if seconds else None
            for name, rank in ranks.items()
        },
    }


def detail(outcome: Outcome) -> Json:
    return {
        "id": outcome.id,
        **summary([outcome]),
        "scaled_to_recorded_usage": outcome.scaled,
        "recorded": outcome.recorded and _bill(outcome.recorded),
        "breaks": [asdict(each) for each in outcome.breaks],
        "faults": [asdict(each) for each in outcome.faults],
    }


def counting_notes(outcomes: Sequence[Outcome], method: str) -> Iterator[str]:
    scaled = sum(each.scaled for each in outcomes)
    how = f"scaled to the provider's usage in {scaled} of {len(outcomes)} conversations"
    yield f"Tokens are estimates, counted with {method}, {how if scaled else 'and not scaled'}."
    yield "Weighted tokens are 1 x uncached input + 0.1 x cached input + 3 x output."
    pairs = [(each.before, each.recorded) for each in outcomes if not each.ended_early]
    modelled = sum(bill.weighted_tokens for bill, recorded in pairs if recorded)
    if billed := sum(recorded.weighted_tokens for _, recorded in pairs if recorded):
        gap = modelled / billed - 1
        yield (
            f"For the calls recorded without a miner, the cache model gives {modelled:,.0f} "
            f"weighted tokens and the provider counted {billed:,.0f} ({gap:+.1%})."
        )
    if skipped := sum(each.skipped for each in outcomes):
        yield f"{skipped} calls use the Responses API, which miners are not shown."


def cells(figures: Json) -> list[str]:
    """One for each of `COLUMNS`."""
    saved = ["-" if (v := figures["saved"][key]) is None else f"{v:.1%}" for key in _MEASURES]
    return [f"{figures['changed']} of {figures['calls']}", *saved, str(figures["prefix_breaks"])]


def amounts(bill: Json) -> str:
    cost = "" if bill["cost"] is None else f", ${bill['cost']:,.4f}"
    return f"{bill['raw_tokens']:,} raw and {bill['weighted_tokens']:,.0f} weighted tokens{cost}"


def print_report(report: Json) -> None:
    miners = report["miners"]
    for miner in miners:
        _print_conversations(miner)
    rows = [
        [each["name"], *cells(each), f"{each['latency_ms']['p95'] or 0:.1f}", str(each["failed"])]
        for each in miners
    ]
    _print_table(["Miner", *COLUMNS, "p95 ms", "Faults"], rows)
    if whole := [each for each in miners if not each["ended_early"]]:
        print(f"Without a miner: {amounts(whole[0]['before'])}.")
    for miner in miners:
        _print_trouble(miner)
    print("\n".join(report["notes"]))


def _print_conversations(miner: Json) -> None:
    conversations = miner["conversations"]
    if not (miner["changed"] or miner["failed"]):
        return
    if len(conversations) > _CONVERSATIONS_SHOWN:
        print(f"The {_CONVERSATIONS_SHOWN} worst of {len(conversations)}; --json has them all.")
        conversations = sorted(conversations, key=lambda c: c["saved"]["weighted_tokens"] or 0)
    rows = [
        [each["id"], *cells(each), _first_break(each["breaks"])]
        for each in conversations[:_CONVERSATIONS_SHOWN]
    ]
    _print_table([miner["name"], *COLUMNS, "First break"], rows)


def _print_trouble(miner: Json) -> None:
    name, saved = printable(miner["name"]), miner["saved"]
    if (saved["raw_tokens"] or 0) > 0 > min(saved["weighted_tokens"] or 0, saved["cost"] or 0):
        print(f"{name} sends fewer tokens but costs more, because it breaks the prompt cache.")
    if miner["ended_early"]:
        print(f"{name}: {miner['ended_early']} conversations failed, and count as saving nothing.")
    faults = [(each["id"], fault) for each in miner["conversations"] for fault in each["faults"]]
    for number, (conversation, fault) in enumerate(faults[:_FAULTS_SHOWN]):
        text = fault["message"].partition("\n")[0] if number else fault["message"]
        print(printable(f"{name}, {conversation}, call {fault['call']}: {text}"))


def _first_break(breaks: Sequence[Json]) -> str:
    return "call {call}, message {message}".format(**breaks[0]) if breaks else ""


def _print_table(header: list[str], rows: list[list[str]]) -> None:
    table = [[printable(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for name, *rest in table:
        right = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        print("  ".join([name.ljust(widths[0]), *right]).rstrip())
    print()


def _bill(bill: Bill) -> Json:
    return {"raw_tokens": bill.raw_tokens, "weighted_tokens": bill.weighted_tokens, **asdict(bill)}


def _saved(before: float | None, after: float | None) -> float | None:
    return round(1 - after / before, 6) if before and after is not None else None
