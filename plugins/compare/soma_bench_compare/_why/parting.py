"""Where two attempts at one task part."""

from __future__ import annotations

from itertools import zip_longest

from attrs import frozen

from soma_bench_compare._why.course import Course, Turn


@frozen(kw_only=True)
class Parting:
    """Where the model was first shown something else, or did something else.

    A place is an index into each attempt's `Course.acting`. One of them may have ended by then.
    """

    place: int
    by_a_cut: bool
    """The two requests were cut differently."""
    by_an_input: bool
    """The agents' own requests differ, in a prompt or in what an action gave back."""
    place_of_actions: int | None
    """Where their actions first differ, if they ever do."""


def parting_of(one: Course, other: Course) -> Parting | None:
    """None if they differ in nothing but wording, ids, clocks and temporary names."""
    pairs = list(zip_longest(one.acting, other.acting))
    of_actions = next((place for place, pair in enumerate(pairs) if not _act_alike(*pair)), None)
    for place, (left, right) in enumerate(pairs):
        by_a_cut = by_an_input = False
        if left and right:
            by_a_cut = _as_cut(left) != _as_cut(right)
            by_an_input = left.inputs != right.inputs
        if by_a_cut or by_an_input or place == of_actions:
            return Parting(
                place=place, by_a_cut=by_a_cut, by_an_input=by_an_input, place_of_actions=of_actions
            )
    return None


def _act_alike(left: Turn | None, right: Turn | None) -> bool:
    return left is not None and right is not None and left.deeds == right.deeds


def _as_cut(turn: Turn) -> list[tuple[str, str]]:
    return sorted(cut.without_noise for cut in turn.cuts)
