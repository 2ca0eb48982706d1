"""What a replay's ranking says, in sentences."""

from __future__ import annotations

from collections.abc import Iterator

from soma_bench import terminal
from soma_bench_lab import _options
from soma_bench_lab._replay.figures import Json


def conclusions(result: Json) -> list[str]:
    """Which miner comes first and why, and whether that holds on the held-out conversations."""
    return [*_of_ranking(result), *_of_hold_out(result)]


def _of_ranking(result: Json) -> Iterator[str]:
    miners, ranking = result["miners"], result["ranking"]
    order, limit = ranking["order"], f"{100 * ranking['max_cut']:g}% of what was needed later"
    if not miners[0]["needed_later"]["uses"]:
        yield "No recorded step relies on earlier output, so nothing here warns of a harmful cut."
    if len(miners) == 1:
        if order and not ranking["within_max_cut"]:
            yield f"{order[0]} cuts more than {limit}."
        return
    first = next((each["tuning"] or each for each in miners if each["rank"] == 1), None)
    if first and ranking["within_max_cut"] and first["saved"]["weighted_tokens"] <= 0:
        yield f"No miner that cuts at most {limit} saves anything."
    elif ranking["within_max_cut"]:
        yield f"Of the miners that cut at most {limit}, {order[0]} saves the most."
    elif order:
        yield f"Each miner cuts more than {limit}."
        yield f"Of those that cut least, {order[0]} saves the most."
    if order:
        yield "* marks the frontier: no other miner saves more without cutting more."
    if unranked := [each["name"] for each in miners if each["rank"] is None]:
        yield f"Not ranked, because of a fault or an unknown saving: {terminal.some(unranked)}."


def _of_hold_out(result: Json) -> Iterator[str]:
    ranking = result["ranking"]
    if not ranking["held_out"]:
        if ranking["hold_out"]:
            yield f"{_options.HOLD_OUT.flag} held nothing out: all conversations are of one task."
        return
    held, total = len(ranking["held_out"]), len(result["miners"][0]["conversations"])
    yield f"The ranking leaves out {held} of the {total} conversations."
    for choice in ranking["order"][:1]:
        if sign := ranking["sign_of_over_fitting"]:
            yield f"On those, {choice} looks over-fitted: {sign}."
        else:
            yield f"On those, {choice} shows no sign of over-fitting."
