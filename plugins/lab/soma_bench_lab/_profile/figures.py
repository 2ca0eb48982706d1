"""The result of a profile, as `--json` prints it. The tables and the page are made from that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from attrs import frozen

from soma_bench import Usage
from soma_bench.metering import weighted_tokens
from soma_bench_lab._profile.parts import FRAMING, OVERHEAD, REPLIES, TOOL, Label
from soma_bench_lab._profile.tally import AGES, Sent, Tally
from soma_bench_lab._replay.cache import Charge
from soma_bench_lab._replay.scale import Scale

Json = dict[str, Any]


@frozen
class Part:
    """Tokens of one kind and age in one conversation, as the provider would have billed them."""

    label: Label
    age: int | None
    raw: float
    weighted: float


def parts_of(tally: Tally, billed: Usage, scale: Scale) -> Iterator[Part]:
    """Share out a conversation's bill."""
    prompt = billed.prompt_tokens or 0
    scaled = _unseen(tally.baseline.charges, scale)
    seen = max(prompt - sum(map(_size, scaled.values())), 0)
    of_shown, of_protected = _factors(tally, seen, scale)
    for key, each in tally.sent.items():
        label, _ = key
        factor = of_protected if label.is_protected else of_shown
        scaled[key] = Sent(each.fresh * factor, each.repeating * factor)
    # The cache's misses fall evenly on all that it could have served. It may also serve some of
    # a first prompt, which another conversation has left there.
    reads = billed.cache_read_tokens or 0
    repeating = sum(each.repeating for each in scaled.values())
    of_repeating = min(reads / repeating, 1) if repeating else 0
    of_fresh = (reads - of_repeating * repeating) / max(prompt - repeating, 1)
    for (label, age), sent in scaled.items():
        cached = of_repeating * sent.repeating + of_fresh * sent.fresh
        yield Part(label, age, _size(sent), weighted_tokens(_size(sent) - cached, cached, 0))
    output = weighted_tokens(0, 0, billed.output_tokens or 0)
    yield Part(Label(role=REPLIES), None, 0, output)


def _factors(tally: Tally, total: float, scale: Scale) -> tuple[float, float]:
    """What brings the estimates to this total: for what a miner is shown, and for the rest.

    The first is replay's own. So if a provider counts tool schemas as fewer tokens than we do,
    that comes off what is protected.
    """
    protected = sum(_size(each) for (label, _), each in tally.sent.items() if label.is_protected)
    shown = sum(_size(each) for (label, _), each in tally.sent.items() if not label.is_protected)
    if not protected or scale.factor * shown > total:
        return total / max(shown, 1), 0
    return scale.factor, (total - scale.factor * shown) / protected


def _unseen(charges: Sequence[Charge], scale: Scale) -> dict[tuple[Label, int | None], Sent]:
    """What the provider adds to each prompt, and to each message. Only the latter goes with it."""
    overhead, framing = max(scale.overhead, 0), max(scale.per_message, 0)
    messages = sum(each.prompt.messages for each in charges)
    repeated = sum(each.repeated.messages for each in charges)
    of_prompts = Sent(overhead * len(charges[:1]), overhead * len(charges[1:]))
    of_messages = Sent(framing * (messages - repeated), framing * repeated)
    return {
        (Label(role=OVERHEAD, is_protected=True), None): of_prompts,
        (Label(role=FRAMING), None): of_messages,
    }


def figures(parts: Sequence[Part]) -> Json:
    """The totals, and each way of dividing them."""
    whole = _Whole(sum(each.raw for each in parts), sum(each.weighted for each in parts))
    of_tools = [each for each in parts if each.label.role == TOOL]
    protected = [each for each in parts if each.label.is_protected]
    shown = [each for each in parts if not each.label.is_protected and each.label.role != REPLIES]
    by_age = {
        name: whole.amounts(each for each in shown if each.age == age) for age, name in AGES.items()
    }
    return {
        "raw_tokens": round(whole.raw),
        "weighted_tokens": round(whole.weighted, 1),
        "by_role": whole.divided(parts, _role),
        "by_tool": whole.divided(of_tools, lambda label: label.tool),
        "by_command": whole.divided(of_tools, lambda label: label.kind),
        "by_age": [{"name": name, **each} for name, each in by_age.items() if each["raw_tokens"]],
        "protected": whole.amounts(protected),
        "repeated": whole.amounts(each for each in of_tools if each.label.is_repeated),
        "tool_output": whole.amounts(of_tools),
        "max_saving": whole.amounts(shown),
    }


@frozen
class _Whole:
    """All the tokens, of which every share is taken."""

    raw: float
    weighted: float

    def amounts(self, parts: Iterable[Part]) -> Json:
        raw = weighted = 0.0
        for each in parts:
            raw += each.raw
            weighted += each.weighted
        return {
            "raw_tokens": round(raw),
            "weighted_tokens": round(weighted, 1),
            "raw_share": round(raw / max(self.raw, 1), 6),
            "weighted_share": round(weighted / max(self.weighted, 1), 6),
        }

    def divided(self, parts: Iterable[Part], name_of: Callable[[Label], str | None]) -> list[Json]:
        """The dearest first."""
        groups = defaultdict(list)
        for each in parts:
            groups[name_of(each.label)].append(each)
        rows: list[Json] = [{"name": name, **self.amounts(group)} for name, group in groups.items()]
        rows.sort(key=lambda row: -row["weighted_tokens"])
        return [row for row in rows if row["weighted_tokens"] >= 1]


def _role(label: Label) -> str:
    """Of these two roles, a miner may be shown some messages and not others."""
    if label.role in ("user", TOOL) and label.is_protected:
        return f"{label.role}, protected"
    return label.role


def _size(sent: Sent) -> float:
    return sent.fresh + sent.repeating
