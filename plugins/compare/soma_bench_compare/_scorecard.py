"""Putting the scorecard together."""

from __future__ import annotations

import os
from collections.abc import Sequence

from soma_bench import Run, Settings
from soma_bench_compare import _options
from soma_bench_compare._blockers import blockers
from soma_bench_compare._compared import add_compared
from soma_bench_compare._notes import notes
from soma_bench_compare._paired import compare_all, lacks_repetitions
from soma_bench_compare._records import Scorecard
from soma_bench_compare._sides import Side, gather, own_baselines, pick_baseline
from soma_bench_compare._summary import summarise

_NO_SCORE = (
    "There is no SOMA score, since with so few repetitions a lost task would not lower it. "
    "The network runs five: add --repetitions 5."
)


def scorecard(
    *runs_or_folders: Run | str | os.PathLike[str],
    against: str | None = None,
    margin: float = 5.0,
    score_version: str = "A",
    product_trial: bool = False,
) -> Scorecard:
    """Compare the arms of these runs. The keywords are the options of `soma-bench report`.

    `margin` is in points: 5 means five tasks in a hundred. Bad input raises `UsageError`.
    """
    values = {
        "against": against,
        "margin": margin,
        "score_version": score_version,
        "product_trial": product_trial,
    }
    return build(gather(runs_or_folders), Settings(values))


def build(sides: Sequence[Side], settings: Settings) -> Scorecard:
    baseline = pick_baseline(sides, settings[_options.AGAINST])
    others = [side for side in sides if side is not baseline]
    ordered, margin = [baseline, *others], settings[_options.MARGIN] / 100
    add_compared(ordered)
    product_trial = settings[_options.PRODUCT_TRIAL]
    baselines = own_baselines(ordered, baseline, was_named=bool(settings[_options.AGAINST]))
    found = tuple(blockers(ordered, baselines, product_trial=product_trial))
    unlike = product_trial or any(blocker.code == "different_models" for blocker in found)
    comparisons = compare_all(baselines, margin, settings[_options.SCORE_VERSION])
    too_few = any(lacks_repetitions(before, side) for side, before in baselines.items())
    return Scorecard(
        comparison_kind="product_trial" if unlike else "matched_model",
        comparison_ready=not found,
        comparison_blockers=found,
        scripted=any(side.scripted for side in sides),
        baseline=baseline.name,
        margin=margin,
        arms={side.name: summarise(side) for side in ordered},
        comparisons=comparisons,
        notes=(*notes(ordered), *([_NO_SCORE] if too_few else [])),
    )
