"""`--hold-out`: keeping conversations out of a ranking, to see whether its choice holds on them."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence

from soma_bench_lab._replay.replayer import Replayed
from soma_bench_lab._replay.standing import Standing, ranked

_CLEAR_LEAD = 0.01
"""A smaller gap between two savings says nothing about over-fitting."""
# The end of the id of a sub-agent's conversation, or of one of SWE-agent's attempts.
_PART_OF_A_TASK = re.compile(r"(/subagents/agent-[\w-]+|/(sub-)?agent-[\w-]+|/attempt_\d+)+$")


def held_out_ids(conversations: Sequence[Replayed], share: float) -> set[str]:
    """The same ones in every replay. Each side gets a task at least, or else none is held out."""
    tasks = sorted({_task_of(each) for each in conversations}, key=_shuffled)
    if not share or len(tasks) < 2:
        return set()
    count = min(max(round(share * len(tasks)), 1), len(tasks) - 1)
    held_out = set(tasks[:count])
    return {each.id for each in conversations if _task_of(each) in held_out}


def sign_of_over_fitting(
    order: Sequence[Standing], held_out: Sequence[Standing], max_cut: float
) -> str | None:
    """How the first of a ranking falls short on the held-out conversations."""
    choice = order[0]
    there = next((each for each in held_out if each.name == choice.name), None)
    if there is None or there.saved is None or choice.saved is None:
        return "it has no figure there"
    if there.cut_share > max_cut >= choice.cut_share:
        return f"it cuts {there.cut_share:.1%} of their later uses"
    # One that lost for the harm that it did is no better choice, however well it does there.
    rivals = {each.name for each in order if each.cut_share <= max(max_cut, choice.cut_share)}
    best = ranked([each for each in held_out if each.name in rivals], max_cut)[0]
    if best.saved is not None and best.saved > there.saved + _CLEAR_LEAD:
        return f"{best.name} saves {best.saved:.1%} there"
    if choice.saved > max(2 * there.saved, there.saved + _CLEAR_LEAD):
        return "it keeps less than half of its saving"
    return None


def _task_of(conversation: Replayed) -> str:
    """The attempts and sub-agents of one task are alike, so they must be on the same side."""
    name = re.sub(r" \(\d+\)$", "", conversation.id)  # the number of an id that came twice
    if conversation.arm is None:
        return _PART_OF_A_TASK.sub("", name)
    # An attempt of a run is named TASK/ATTEMPT, after any folders above the run.
    task, _, _ = name.rpartition("/")
    return task.rpartition("/")[2] or name


def _shuffled(task: str) -> bytes:
    return hashlib.sha256(task.encode()).digest()
