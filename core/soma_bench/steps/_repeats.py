"""Where an agent did again what it had done before: its re-reads and its loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from soma_bench.steps._effects import Effect, effect_of
from soma_bench.steps._kinds import kind_of
from soma_bench.steps._noise import content_lines, deed_of, without_noise
from soma_bench.steps._trail import Move

_MOST_NEW = 0.1
_ROUNDS_OF_A_LOOP = 3
_LONGEST_ROUND = 4


class _Fetched(NamedTuple):
    effect: Effect
    kind: str
    deed: str
    output: str


def re_reads(moves: Sequence[Move]) -> list[Move]:
    """Those that fetch again what the agent had been shown, and has not changed since.

    That is the same action with the same output, or any reading of a file of which nine in
    ten lines are known. Tests that are run again after an edit are no re-read.
    """
    found = []
    current: list[_Fetched] = []
    for move in moves:
        effect = effect_of(move)
        if effect.edits:
            current = [each for each in current if not effect.outdates(each.effect)]
        elif move.output:
            fetched = _Fetched(effect, kind_of(move.action), deed_of(move.action), move.output)
            if _was_shown(fetched, current):
                found.append(move)
            current.append(fetched)
    return found


def loops(moves: Sequence[Move]) -> list[Move]:
    """The first move of each loop, however long it lasts.

    In a loop, up to four actions come three times in a row with the same outputs.
    """
    done = [move for move in moves if move.output is not None]
    deeds = [deed_of(move.action) for move in done]
    outputs = [move.output or "" for move in done]

    def comes_again(place: int, later: int) -> bool:
        is_done_again = later < len(done) and deeds[place] == deeds[later]
        return is_done_again and _are_alike(outputs[place], outputs[later])

    found = []
    start = 0
    while start < len(done):
        length = 1
        for size in range(1, _LONGEST_ROUND + 1):
            end = start
            while comes_again(end, end + size):
                end += 1
            if end + size - start >= size * _ROUNDS_OF_A_LOOP:
                found.append(done[start])
                length = end + size - start
                break
        start += length
    return found


def _was_shown(new: _Fetched, current: list[_Fetched]) -> bool:
    if same := [each.output for each in current if each.deed == new.deed]:
        return _are_alike(same[-1], new.output) and bool(content_lines(new.output))
    # A new search tells where something is and is not, even if all that it finds is known.
    if new.kind not in ("read a file", "run a program"):
        return False
    looks = (each for each in current if each.effect.looks)
    of_file = [each for each in looks if each.effect.shares_a_file(new.effect)]
    lines = content_lines(new.output) if of_file else ()
    unknown = set(lines).difference(*(content_lines(each.output) for each in of_file))
    return bool(lines) and sum(line in unknown for line in lines) <= _MOST_NEW * len(lines)


def _are_alike(one: str, other: str) -> bool:
    return one == other or without_noise(one) == without_noise(other)
