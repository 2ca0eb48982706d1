"""The result of a replay, as `--json` prints it. The tables and the page are made from that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from attrs import asdict, filters

from soma_bench import ServiceUsage, Usage, Wire, jev, miner_model
from soma_bench.metering import (
    CACHED_WEIGHT,
    JEV_WEIGHT,
    OUTPUT_WEIGHT,
    miners_weight,
    weighted_tokens,
)
from soma_bench.miner_services import Tally
from soma_bench.uses import Use
from soma_bench_lab._forwarded.session import NOTE as SCRIPTED_PROVIDER
from soma_bench_lab._replay.replayer import Replayed

Json = dict[str, Any]

CAVEAT = (
    "Replay holds the agent's behaviour fixed, so it tells nothing about the resolve rate, nor "
    "about turns that an agent would spend on reading again what was cut. The count of what was "
    "needed later is a warning sign, and not a resolve rate."
)
WEIGHTS = (
    f"Weighted tokens are 1 x uncached input + {CACHED_WEIGHT} x cached input + "
    f"{OUTPUT_WEIGHT} x output."
)
MEASURES = ("raw_tokens", "weighted_tokens", "cost")
_NO_SERVICES: Mapping[str, ServiceUsage] = {}
_LATENCY_RANKS = {"median": 0.5, "p95": 0.95, "max": 1}


def summary(conversations: Sequence[Replayed]) -> Json:
    """The figures of one miner over some conversations."""
    ended_early = sum(each.ended_early for each in conversations)
    is_any_whole = ended_early < len(conversations)
    before = _amounts(sum((each.before for each in conversations), Usage()))
    services = Tally.of_all(each.services for each in conversations)
    # A conversation that ended early counts as it was recorded, so without the miner's calls.
    paid = Tally.of_all(each.services for each in conversations if not each.ended_early)
    after = _amounts(sum((each.after for each in conversations), Usage()), paid.by_service)
    uses = sum(each.uses for each in conversations)
    return {
        "calls": sum(each.calls for each in conversations),
        "changed": sum(each.changed for each in conversations),
        "failed": sum(len(each.faults) for each in conversations),
        "ended_early": ended_early,
        "before": before if is_any_whole else None,
        "after": after if is_any_whole else None,
        "saved": {key: _saved(before[key], after[key]) for key in MEASURES},
        "needed_later": {"uses": uses, "cut": sum(len(each.cut_uses) for each in conversations)},
        "uses_not_judged": uses - sum(each.judged_uses for each in conversations),
        "service_usage": {name: asdict(used) for name, used in services.by_service.items()},
        "service_errors": dict(services.errors),
        "proxy": _of_proxy(conversations),
        "prefix_breaks": sum(len(each.breaks) for each in conversations),
        "latency_ms": _latency([seconds for each in conversations for seconds in each.seconds]),
    }


def detail(conversation: Replayed) -> Json:
    """The figures of one miner on one conversation."""
    return {
        "id": conversation.id,
        "arm": conversation.arm,
        **summary([conversation]),
        "scaled_to_recorded_usage": conversation.is_scaled,
        **_recorded(conversation.recorded),
        "breaks": [asdict(each) for each in conversation.breaks],
        "faults": [asdict(each) for each in conversation.faults],
        "cut_uses": [_use(each) for each in conversation.cut_uses],
    }


def by_arm(conversations: Sequence[Replayed]) -> Json | None:
    """The figures of one miner on each recorded arm, if there are several."""
    arms = dict.fromkeys(each.arm for each in conversations if each.arm is not None)
    if len(arms) < 2:
        return None
    return {arm: summary([each for each in conversations if each.arm == arm]) for arm in arms}


def changed_by_api(conversations: Sequence[Replayed]) -> Counter[Wire]:
    """The changed calls of each API that came up, even if there are none."""
    total = Counter[Wire]()
    for each in conversations:
        total.update(each.changed_by_api)
    return total


def method_notes(by_miner: Mapping[str, Sequence[Replayed]]) -> Iterator[str]:
    """What the figures mean."""
    yield WEIGHTS
    yield (
        "Needed later: of the recorded steps that quote earlier output, or name a path or symbol "
        "seen only there, how many would no longer have been shown it."
    )
    if any(map(_of_proxy, by_miner.values())):
        yield SCRIPTED_PROVIDER


def _use(use: Use) -> Json:
    return asdict(use, filter=filters.exclude("clues"))


def _of_proxy(conversations: Sequence[Replayed]) -> Json | None:
    if all(each.provider_calls is None for each in conversations):
        return None
    return {
        "provider": "scripted",
        "provider_calls": sum(each.provider_calls or 0 for each in conversations),
        "own_calls": sum(each.own_calls for each in conversations),
        "cached": sum(each.cached for each in conversations),
    }


def _recorded(usage: Usage | None) -> Json:
    """A sum of only some calls has a key of its own, so that nobody takes it for the whole."""
    whole = part = None
    if usage and usage.unknown_calls:
        part = {"calls": usage.calls, **_known_amounts(usage)}
    elif usage:
        whole = _known_amounts(usage)
    return {"recorded": whole, "recorded_in_part": part}


def _known_amounts(usage: Usage) -> Json:
    """What the provider did not count is null, and so is any figure that needs it."""
    amounts = _amounts(usage)
    if usage.cache_read_tokens is None:
        amounts["weighted_tokens"] = None
    return amounts


def _amounts(agents: Usage, services: Mapping[str, ServiceUsage] = _NO_SERVICES) -> Json:
    """As a comparison of runs counts them: with the tokens of the miner's model."""
    usage = agents.with_services(services.values())
    miners = services.get(miner_model.NAME, ServiceUsage()).as_usage()
    weighted = None
    if miners.total_tokens is not None and agents.total_tokens is not None:
        own = miners_weight(_weighted(miners), miners.cost, _weighted(agents), agents.cost)
        jevs = JEV_WEIGHT * (services.get(jev.NAME, ServiceUsage()).input_tokens or 0)
        weighted = round(_weighted(agents) + own + jevs, 1)
    return {
        "raw_tokens": usage.prompt_tokens,
        "weighted_tokens": weighted,
        "input_tokens": usage.input_tokens,
        "cache_read_tokens": usage.cache_read_tokens,
        "cache_creation_tokens": usage.cache_creation_tokens,
        "output_tokens": usage.output_tokens,
        "cost": usage.cost,
    }


def _weighted(usage: Usage) -> float:
    prompt, reads, output = usage.prompt_tokens, usage.cache_read_tokens or 0, usage.output_tokens
    assert prompt is not None and output is not None  # we estimated them
    return round(weighted_tokens(prompt - reads, reads, output), 1)


def _saved(before: float | None, after: float | None) -> float | None:
    if not before or after is None:
        return None
    return round(1 - after / before, 6)


def _latency(seconds: Sequence[float]) -> Json:
    if not seconds:
        return dict.fromkeys(_LATENCY_RANKS)
    ordered = sorted(seconds)
    last = len(ordered) - 1
    return {
        name: round(1000 * ordered[round(rank * last)], 2) for name, rank in _LATENCY_RANKS.items()
    }
