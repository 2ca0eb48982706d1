"""Where an agent did again what it had done before: its re-reads and its loops."""

from __future__ import annotations

from collections.abc import Sequence

from soma_bench.steps._effects import Effect, effect_of
from soma_bench.steps._noise import content_lines, deed_of, without_noise
from soma_bench.steps._trail import Move

_KNOWN_SHARE = 0.9
_ROUNDS_OF_A_LOOP = 3
_LONGEST_ROUND = 4


def re_reads(moves: Sequence[Move]) -> list[Move]:
    """Those that fetch again what the agent had been shown, and has not changed since.

    That is the same action with the same output, or another look at a file that shows nine in
    ten lines again. Tests that are run again after an edit are no re-read.
    """
    found = []
    current: list[tuple[Effect, str, str]] = []  # with its deed and output, until it is outdated
    for move in moves:
        effect = effect_of(move)
        if effect.edits:
            current = [each for each in current if not effect.outdates(each[0])]
        elif move.output:
            deed = deed_of(move.action)
            if _was_shown(effect, deed, move.output, current):
                found.append(move)
            current.append((effect, deed, move.output))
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


def _was_shown(
    effect: Effect, deed: str, output: str, current: list[tuple[Effect, str, str]]
) -> bool:
    if same := [text for _, earlier, text in current if earlier == deed]:
        return _are_alike(same[-1], output) and bool(content_lines(output))
    if not effect.looks:
        return False
    texts = [text for earlier, _, text in current if earlier.looks and effect.shares_a_file(earlier)]
    lines = content_lines(output) if texts else ()
    known = set().union(*map(content_lines, texts))
    return bool(lines) and sum(line in known for line in lines) >= _KNOWN_SHARE * len(lines)


def _are_alike(one: str, other: str) -> bool:
    return one == other or without_noise(one) == without_noise(other)
