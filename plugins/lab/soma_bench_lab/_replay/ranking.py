"""The ranking of a replay's miners, as `--json` prints it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from soma_bench import Settings
from soma_bench_lab import _options
from soma_bench_lab._replay.figures import Json, summary
from soma_bench_lab._replay.hold_out import held_out_ids, sign_of_over_fitting
from soma_bench_lab._replay.replayer import Replayed
from soma_bench_lab._replay.standing import Standing, frontier, ranked


class Ranking:
    """Ranks on the tuning conversations, which are all that are not held out."""

    def __init__(self, by_miner: Mapping[str, Sequence[Replayed]], settings: Settings) -> None:
        self._max_cut = settings[_options.MAX_CUT]
        self._share = settings[_options.HOLD_OUT]
        self._held_ids = held = held_out_ids(next(iter(by_miner.values())), self._share)
        self._tuning: dict[str, Json] = {}
        self._held_out: dict[str, Json] = {}
        for name, conversations in by_miner.items():
            self._tuning[name] = summary([each for each in conversations if each.id not in held])
            self._held_out[name] = summary([each for each in conversations if each.id in held])
        failed = {name for name, each in by_miner.items() if any(c.faults for c in each)}
        standings = [each for each in _standings(self._tuning) if each.name not in failed]
        self._order = ranked(standings, self._max_cut)
        self._frontier = [each.name for each in frontier(standings)]

    def of_miner(self, name: str) -> Json:
        """Its keys in `miners`."""
        order = [each.name for each in self._order]
        return {
            "rank": order.index(name) + 1 if name in order else None,
            "on_frontier": name in self._frontier,
            "tuning": self._tuning[name] if self._held_ids else None,
            "held_out": self._held_out[name] if self._held_ids else None,
        }

    def to_json(self) -> Json:
        """`over_fitted` is null where nothing was held out."""
        is_tested = bool(self._held_ids and self._order)
        sign = None
        if is_tested:
            sign = sign_of_over_fitting(self._order, _standings(self._held_out), self._max_cut)
        return {
            "max_cut": self._max_cut,
            "order": [each.name for each in self._order],
            "within_max_cut": [e.name for e in self._order if e.cut_share <= self._max_cut],
            "frontier": self._frontier,
            "hold_out": self._share,
            "held_out": sorted(self._held_ids),
            "over_fitted": sign is not None if is_tested else None,
            "sign_of_over_fitting": sign,
        }


def _standings(figures_by_miner: Mapping[str, Json]) -> list[Standing]:
    return [
        Standing(name=name, saved=figures["saved"]["weighted_tokens"], **figures["needed_later"])
        for name, figures in figures_by_miner.items()
    ]
