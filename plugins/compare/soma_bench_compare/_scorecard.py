"""Putting the scorecard together."""

from __future__ import annotations

import os
from collections.abc import Sequence

from soma_bench import Run, Settings
from soma_bench_compare import _options
from soma_bench_compare._blockers import blockers
from soma_bench_compare._compared import add_compared
from soma_bench_compare._notes import notes
from soma_bench_compare._paired import compare_all
from soma_bench_compare._records import Scorecard
from soma_bench_compare._sides import Side, gather, pick_baseline
from soma_bench_compare._summary import summarise

_ALL_HARD = "With one repetition no lost task lowers the SOMA score. The network runs five."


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
    found = tuple(blockers(ordered, baseline, product_trial=product_trial))
    unlike = product_trial or any(blocker.code == "different_models" for blocker in found)
    comparisons = compare_all(baseline, others, margin, settings[_options.SCORE_VERSION])
    scores = [each.soma_score for each in comparisons.values() if each.soma_score]
    all_hard = any(all(task.runs == 1 for task in score.tasks) for score in scores)
    return Scorecard(
        comparison_kind="product_trial" if unlike else "matched_model",
        comparison_ready=not found,
        comparison_blockers=found,
        scripted=any(side.scripted for side in sides),
        baseline=baseline.name,
        margin=margin,
        arms={side.name: summarise(side) for side in ordered},
        comparisons=comparisons,
        notes=(*notes(ordered), *([_ALL_HARD] if all_hard else [])),
    )
