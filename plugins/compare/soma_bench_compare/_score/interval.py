"""The score's interval: a Bayesian bootstrap, which gives the tasks random weights."""

from __future__ import annotations

from collections.abc import Sequence

from soma_bench_compare._records import TaskScore
from soma_bench_compare._score.formulas import LARGEST_R, Formula

_DRAWS = 2000
_SEED = 0
_WEIGHT_OF_AN_EXTREME = 0.5


def score_interval(
    tasks: Sequence[TaskScore], formula: Formula, confidence: float
) -> tuple[float, float]:
    """Where the score of many more tasks like these would lie, with as many repetitions.

    A few tasks may well show no loss, though each would cost much. So half a task that was lost
    and half a task with the largest saving are added, as Jeffreys does for a rate.
    """
    import numpy as np

    counted = [task for task in tasks if task.group != "ignored"]
    runs = max(task.runs for task in tasks)
    sizes = [*(1.0 for _ in counted), _WEIGHT_OF_AN_EXTREME, _WEIGHT_OF_AN_EXTREME]
    scores = np.array([*(task.score for task in counted), formula.low, LARGEST_R])
    is_main = np.array([*(task.group == "main" for task in counted), True, True])
    main_weights = np.cbrt([*(task.baseline_solved for task in counted), runs, runs]) * is_main

    # The two parts of `total_score`, for each row of weights at once.
    draws = np.random.default_rng(_SEED).gamma(sizes, size=(_DRAWS, len(sizes)))
    main = (draws * main_weights * scores).sum(axis=1) / (draws * main_weights).sum(axis=1)
    hard = (draws * ~is_main * scores).sum(axis=1) / draws.sum(axis=1)
    tail = (1 - confidence) / 2
    low, high = np.quantile(main + hard, [tail, 1 - tail])
    return formula.normalised(float(low)), formula.normalised(float(high))
