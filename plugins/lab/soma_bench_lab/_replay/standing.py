"""Ordering miners by what they save, and by how much of what was needed later they cut."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import frozen


@frozen(kw_only=True)
class Standing:
    """One miner on some conversations."""

    name: str
    saved: float | None
    """The share of weighted tokens. None if it is unknown."""
    uses: int
    cut: int

    @property
    def cut_share(self) -> float:
        """Of the later uses, or 0 if there are none."""
        return self.cut / self.uses if self.uses else 0.0

    def beats(self, other: Standing) -> bool:
        """Whether it is better by one measure, and no worse by the other."""
        if self.saved is None or other.saved is None:
            return False
        is_no_worse = self.saved >= other.saved and self.cut <= other.cut
        return is_no_worse and (self.saved, self.cut) != (other.saved, other.cut)


def ranked(standings: Sequence[Standing], max_cut: float) -> list[Standing]:
    """First those that cut little enough, by saving. Then the others, by how little they cut.

    Saving alone would put the most harmful miner first. One without a figure is left out.
    """

    def order(standing: Standing) -> tuple[int, float]:
        cut = standing.cut if standing.cut_share > max_cut else 0
        return cut, -(standing.saved or 0)

    return sorted((each for each in standings if each.saved is not None), key=order)


def frontier(standings: Sequence[Standing]) -> list[Standing]:
    """Those that no other beats, from the gentlest to the one that saves most."""
    known = [each for each in standings if each.saved is not None]
    best = [each for each in known if not any(other.beats(each) for other in known)]
    return sorted(best, key=lambda each: each.cut)
