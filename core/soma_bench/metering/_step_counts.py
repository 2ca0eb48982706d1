"""Counting an attempt's steps, re-reads and loops, which its row keeps."""

from __future__ import annotations

from collections.abc import Iterable

from soma_bench._model.usage import StepCounts
from soma_bench.messages import messages_of
from soma_bench.recording import Call
from soma_bench.steps import Trail, loops, re_reads


def count_steps(calls: Iterable[Call]) -> StepCounts | None:
    """Those of the agent and its sub-agents together. None if no call of theirs is recorded."""
    trail = Trail()
    asked = steps = 0
    for call in calls:
        asked += not call.by_miner
        if call.reply and call.is_step:
            steps += 1
            trail.add(call.number, messages_of(call.wire, call.request), call.reply)
    if not asked:
        return None
    if steps > 1 and all(move.output is None for move in trail.moves):
        return StepCounts(steps=steps, re_reads=None, loops=None)
    return StepCounts(
        steps=steps, re_reads=len(re_reads(trail.moves)), loops=len(loops(trail.moves))
    )
