"""The result of a replay, in tables and sentences. The page shares the wording."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from soma_bench import Usage, miner_model, terminal
from soma_bench_lab._replay.figures import MEASURES, Json

COLUMNS = ("Changed calls", "Raw saved", "Weighted saved", "Cost saved", "Prefix breaks")
_CONVERSATIONS_SHOWN = 20
_FAULTS_SHOWN = 5


def cells(figures: Json) -> list[str]:
    """One for each of `COLUMNS`."""
    saved = [_percent(figures["saved"][key]) for key in MEASURES]
    return [f"{figures['changed']} of {figures['calls']}", *saved, str(figures["prefix_breaks"])]


def amounts(usage: Json) -> str:
    """The `before` or `after` of some figures, in words."""
    if usage["weighted_tokens"] is None:
        return "an unknown number of tokens"
    text = f"{usage['raw_tokens']:,} raw and {usage['weighted_tokens']:,.0f} weighted tokens"
    if usage["cost"] is not None:
        text += f", ${usage['cost']:,.4f}"
    return text


def as_text(result: Json) -> str:
    """Each miner's conversations, the miners side by side, their troubles, and the notes."""
    miners = result["miners"]
    parts: list[str] = []
    for miner in miners:
        if miner["changed"] or miner["failed"]:
            parts += _conversations(miner)
    rows = [
        [each["name"], *cells(each), f"{each['latency_ms']['p95'] or 0:.1f}", str(each["failed"])]
        for each in miners
    ]
    parts.append(_table(["Miner", *COLUMNS, "p95 ms", "Faults"], rows))
    if whole := [each for each in miners if not each["ended_early"]]:
        parts.append(f"Without a miner: {amounts(whole[0]['before'])}.")
    for miner in miners:
        parts += _troubles(miner)
    return terminal.printable("\n".join([*parts, *result["notes"]]))


def _conversations(miner: Json) -> Iterator[str]:
    conversations = miner["conversations"]
    if len(conversations) > _CONVERSATIONS_SHOWN:
        yield f"The {_CONVERSATIONS_SHOWN} worst of {len(conversations)}; --json has them all."
        conversations = sorted(conversations, key=lambda c: c["saved"]["weighted_tokens"] or 0)
    rows = [
        [each["id"], *cells(each), _first_break(each["breaks"])]
        for each in conversations[:_CONVERSATIONS_SHOWN]
    ]
    yield _table([miner["name"], *COLUMNS, "First break"], rows)


def _troubles(miner: Json) -> Iterator[str]:
    name = miner["name"]
    raw, weighted, cost = (miner["saved"][key] or 0 for key in MEASURES)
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
    if raw > 0 and (weighted < 0 or cost < 0):
        cause = "it breaks the prompt cache"
        if miner["service_usage"]:
            cause = "of its own calls, or as it breaks the prompt cache"
        yield f"{name} sends fewer tokens but costs more, because {cause}."
    if miner["ended_early"]:
        yield f"{name}: {miner['ended_early']} conversations failed, and count as saving nothing."
    faults = [(each["id"], fault) for each in miner["conversations"] for fault in each["faults"]]
    for number, (conversation, fault) in enumerate(faults[:_FAULTS_SHOWN]):
        text = fault["message"]
        if number > 0:  # one traceback is enough
            text = text.partition("\n")[0]
        yield f"{name}, {conversation}, call {fault['call']}: {text}"


def _calls_of_proxy(name: str, calls: int, proxy: Json) -> Iterator[str]:
    if proxy["provider_calls"] != calls or proxy["own_calls"]:
        yield f"{name} made {proxy['provider_calls']} provider calls for the agent's {calls}."
    if proxy["own_calls"]:
        yield (
            f"{proxy['own_calls']} were its own, and got one scripted sentence. If it uses such "
            "replies as summaries, its real saving is smaller."
        )
    if proxy["cached"]:
        yield f"{name} answered {proxy['cached']} repeated calls from its cache, for nothing."


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _first_break(breaks: Sequence[Json]) -> str:
    if not breaks:
        return ""
    return f"call {breaks[0]['call']}, message {breaks[0]['message']}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    return terminal.columns([header, *rows], right=range(1, len(header))) + "\n"
