"""Warnings about what would differ on the SOMA network, whose agent is Claude Code."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from soma_bench import Message, Wire, miner_model
from soma_bench.changes import Numbering
from soma_bench.messages import outline, shared_prefix, unpaired
from soma_bench.miner_services import Asked
from soma_bench.protection import Protection
from soma_bench_lab import _views
from soma_bench_lab._check.findings import Finding

MODEL_RULE = "model"

_MOVED = "moved messages. The SOMA network puts protected messages back at their old indices, so"
_REMEDY = "Edit messages in place, without adding or dropping any"


def idle_on_anthropic(changed: Mapping[Wire, int], *, is_refused: bool) -> Iterator[Finding]:
    """`changed` counts the changed calls of each API of which the miner answered them all."""
    if is_refused or (changed.get("anthropic") == 0 and any(changed.values())):
        cause = (
            "changes calls in the Chat form but none in Anthropic's, so it would do nothing on "
            "the SOMA network, where Claude Code sends no `tool` message. Also edit the "
            "`tool_result` blocks in `user` messages, as the file from `soma-bench miner new` does"
        )
        if is_refused:
            cause += f". {_views.REMEDY}"
        yield Finding(rule="anthropic", severity="warning", cause=cause)


def model_use() -> Finding:
    """For a miner that calls a model of its own."""
    cause = (
        "calls `services.model`, which the SOMA network does not offer. A run of it needs "
        "--miner-model, and this check only warns about the competition's rules. To compete, it "
        'must also work when `services.offers("model")` is false. Check that with --no-services'
    )
    return Finding(rule=MODEL_RULE, severity="warning", cause=cause)


def model_calls(calls: Sequence[Asked]) -> Iterator[Finding]:
    """That finding, for each of these calls that was to the model."""
    return (model_use() for call in calls if call.service == miner_model.NAME)


def placement(wire: Wire, protection: Protection, sent: list[Message]) -> Iterator[Finding]:
    """Hidden messages that the SOMA network would misplace, perhaps so that a call is refused."""
    if sent == protection.original or any(each.parted_from for each in protection.hidden):
        return
    hidden = {id(each.message) for each in protection.hidden}
    there = [each for each in sent if id(each) not in hidden]
    for each in protection.hidden:
        there.insert(each.index, each.message)
    if _is_refused(wire, there) and not _is_refused(wire, protection.original):
        cause = f"{_MOVED} it would send a request that a provider refuses. {_REMEDY}"
        yield Finding(rule="placement", severity="warning", cause=cause)
    elif there != sent:
        cause = f"{_MOVED} it would send them in another order than SOMA Bench does. {_REMEDY}"
        place = shared_prefix(sent, there, exact=True)
        index = Numbering().of_sent(protection.original, sent, place)
        yield Finding(rule="placement", severity="warning", cause=cause, message=index)


def _is_refused(wire: Wire, messages: list[Message]) -> bool:
    """Anthropic also refuses a `system` message that a user's follows."""
    roles = pairwise(each.get("role") for each in messages)
    is_misplaced = wire == "anthropic" and ("system", "user") in roles
    return is_misplaced or any(unpaired(map(outline, messages)))
