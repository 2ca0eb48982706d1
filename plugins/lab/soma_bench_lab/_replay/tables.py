"""The result of a replay, in tables and sentences. The page shares the wording."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import islice

from soma_bench import Usage, miner_model, terminal
from soma_bench_lab._replay.conclusions import conclusions
from soma_bench_lab._replay.figures import MEASURES, Json

Rows = list[list[str]]
"""A table, with its header first."""

_COLUMNS = (
    "Changed calls",
    "Raw saved",
    "Weighted saved",
    "Needed later",
    "Cost saved",
    "Prefix breaks",
)
_CONVERSATIONS_SHOWN = 20
_CAUSES_SHOWN = 5


def amounts(usage: Json) -> str:
    """The `before` or `after` of some figures, in words."""
    if usage["weighted_tokens"] is None:
        return "an unknown number of tokens"
    text = f"{usage['raw_tokens']:,} raw and {usage['weighted_tokens']:,.0f} weighted tokens"
    if usage["cost"] is not None:
        text += f", ${usage['cost']:,.4f}"
    return text


def by_rank(result: Json) -> list[Json]:
    """The miners, with those that have no rank last."""
    return sorted(result["miners"], key=lambda each: each["rank"] or math.inf)


def overview(result: Json) -> Iterator[Rows]:
    """The miners side by side: on all conversations, on both sides of a hold-out, and by arm."""
    miners = by_rank(result)
    rows = [["Miner", *_COLUMNS, "p95 ms", "Faults"]]
    for each in miners:
        latency = f"{each['latency_ms']['p95'] or 0:.1f}"
        rows.append([each["name"], *_cells(each), latency, str(each["failed"])])
    if result["ranking"]["held_out"]:
        yield rows
        rows = [["Miner", "Tuning: saved", "Needed later", "Held out: saved", "Needed later"]]
        for each in miners:
            rows.append([each["name"], *_both(each["tuning"]), *_both(each["held_out"])])
    # The rank stands beside the figures that decided it.
    ranks = ["Rank", *map(_rank, miners)]
    if len(miners) > 1:
        rows = [[*row, rank] for row, rank in zip(rows, ranks, strict=True)]
    yield rows
    for arm in miners[0]["by_arm"] or ():
        rows = [[each["name"], *_cells(each["by_arm"][arm])] for each in miners]
        yield [[f"On the arm {arm}", *_COLUMNS], *rows]


def of_conversations(heading: str, conversations: Sequence[Json]) -> Rows:
    """One miner on each of these."""
    rows = [[each["id"], *_cells(each), _first_break(each["breaks"])] for each in conversations]
    return [[heading, *_COLUMNS, "First break"], *rows]


def as_text(result: Json) -> str:
    """The best miner's conversations, the miners side by side, their troubles, and the notes."""
    miners = by_rank(result)
    parts: list[str] = []
    if shown := next((each for each in miners if each["changed"] or each["failed"]), None):
        parts += _conversations(shown)
    parts += map(_table, overview(result))
    parts += conclusions(result)
    if whole := [each for each in miners if not each["ended_early"]]:
        parts.append(f"Without a miner: {amounts(whole[0]['before'])}.")
    parts += _dearer(miners)
    for miner in miners:
        parts += _own_calls(miner)
    parts += _faults(miners)
    if any(each["needed_later"]["cut"] for each in miners):
        parts.append("The page of --html shows each cut that was needed later.")
    return terminal.printable("\n".join([*parts, "", *result["notes"]]))


def _cells(figures: Json) -> list[str]:
    """One for each of `_COLUMNS`."""
    raw, weighted, cost = (_percent(figures["saved"][key]) for key in MEASURES)
    changed = f"{figures['changed']} of {figures['calls']}"
    return [changed, raw, weighted, _needed_later(figures), cost, str(figures["prefix_breaks"])]


def _both(figures: Json) -> list[str]:
    return [_percent(figures["saved"]["weighted_tokens"]), _needed_later(figures)]


def _needed_later(figures: Json) -> str:
    text = "{cut} of {uses} cut".format_map(figures["needed_later"])
    if figures["uses_not_judged"]:
        text += f", {figures['uses_not_judged']} unknown"
    return text


def _rank(miner: Json) -> str:
    return f"{'* ' if miner['on_frontier'] else ''}{miner['rank'] or '-'}"


def _conversations(miner: Json) -> Iterator[str]:
    conversations = miner["conversations"]
    if len(conversations) > _CONVERSATIONS_SHOWN:
        yield f"The {_CONVERSATIONS_SHOWN} worst of {len(conversations)}; --json has them all."
        conversations = sorted(conversations, key=lambda c: c["saved"]["weighted_tokens"] or 0)
    yield _table(of_conversations(miner["name"], conversations[:_CONVERSATIONS_SHOWN]))


def _dearer(miners: Sequence[Json]) -> Iterator[str]:
    """One sentence for all the variants of a sweep that share a cause."""
    by_cause: dict[str, list[str]] = {}
    for miner in miners:
        raw, weighted, cost = (miner["saved"][key] or 0 for key in MEASURES)
        if raw > 0 and (weighted < 0 or cost < 0):
            cause = "it breaks the prompt cache"
            if miner["service_usage"]:
                cause = "it pays for its own calls, or breaks the prompt cache"
            if not miner["prefix_breaks"] and not miner["service_usage"]:
                cause = "less of its prompts is cached"
            by_cause.setdefault(cause, []).append(miner["name"])
    for cause, names in by_cause.items():
        subject = names[0] if len(names) == 1 else f"Each of {terminal.some(names)}"
        yield f"{subject} sends fewer tokens but costs more, because {cause}."


def _own_calls(miner: Json) -> Iterator[str]:
    name = miner["name"]
    for service, used in miner["service_usage"].items():
        if service == miner_model.NAME:
            usage = Usage(**used)
            spent = f"{terminal.tokens(usage)} tokens, cost {terminal.cost(usage)}"
            yield f"{name} made {usage.calls} calls to its model: {spent}."
        else:
            tokens = used["input_tokens"]
            yield f"{name} made {used['calls']} calls to {service}, of {tokens:,} tokens."
    if errors := miner["service_errors"]:
        counts = ", ".join(f"{count} {code}" for code, count in errors.items())
        yield f"{name} got errors from its services: {counts}."
    if proxy := miner["proxy"]:
        yield from _calls_of_proxy(name, miner["calls"], proxy)


def _faults(miners: Sequence[Json]) -> Iterator[str]:
    """Each cause once, since the variants of a sweep mostly fail alike."""
    if ended := [each for each in miners if each["ended_early"]]:
        names = terminal.some([each["name"] for each in ended])
        count = sum(each["ended_early"] for each in ended)
        yield f"{names}: {count} conversations failed, and count as saving nothing."
    by_cause: dict[str, list[tuple[str, str]]] = {}
    for miner in miners:
        for conversation in miner["conversations"]:
            for fault in conversation["faults"]:
                place = f"{miner['name']}, {conversation['id']}, call {fault['call']}"
                cause = fault["message"].partition("\n")[0]
                by_cause.setdefault(cause, []).append((place, fault["message"]))
    for number, (cause, faults) in enumerate(islice(by_cause.items(), _CAUSES_SHOWN)):
        place, message = faults[0]
        if len(faults) > 1:
            place += f" (first of {len(faults)})"
        yield f"{place}: {cause if number else message}"  # one traceback is enough
    if len(by_cause) > _CAUSES_SHOWN:
        yield "There are faults of other causes too; --json has them all."


def _calls_of_proxy(name: str, calls: int, proxy: Json) -> Iterator[str]:
    if proxy["provider_calls"] != calls or proxy["own_calls"]:
        yield f"{name} made {proxy['provider_calls']} provider calls for the agent's {calls}."
    if proxy["own_calls"]:
        yield (
            f"{proxy['own_calls']} were its own, and got one scripted sentence. If it uses such "
            "replies as summaries, its real saving is smaller."
        )
    if proxy["cached"]:
        yield f"{name} answered {proxy['cached']} repeated calls from its cache, at no cost."


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _first_break(breaks: Sequence[Json]) -> str:
    if not breaks:
        return ""
    return f"call {breaks[0]['call']}, message {breaks[0]['message']}"


def _table(rows: Rows) -> str:
    return terminal.columns(rows, right=range(1, len(rows[0]))) + "\n"
