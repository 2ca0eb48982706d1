"""`soma-bench report` as a function, which prints and writes nothing."""

from __future__ import annotations

import os
from collections.abc import Sequence

from soma_bench import Registry, Run, Settings
from soma_bench_compare import _options
from soma_bench_compare._output import Report
from soma_bench_compare._scorecard import Scorecard


def scorecard(
    *runs_or_folders: Run | str | os.PathLike[str],
    against: str | None = None,
    margin: float | None = None,
    score_version: str = "A",
    product_trial: bool = False,
    complexity: str | os.PathLike[str] | None = None,
    arms: str | Sequence[str] = (),
    require: str | Sequence[str] = (),
) -> Scorecard:
    """Compare the arms of these runs. The keywords are the options of `soma-bench report`.

    `margin` is in points: 5 means five tasks in a hundred. It is 5 by default, or what a run under
    `--until-decided` was given. `arms` is `--arm`. With `require`, the answer is in the scorecard's
    `requirements.met`. Bad input raises `UsageError`.
    """
    settings = Settings().override(
        {
            _options.AGAINST: against,
            _options.MARGIN: margin,
            _options.SCORE_VERSION: score_version,
            _options.PRODUCT_TRIAL: product_trial,
            _options.COMPLEXITY: complexity,
            _options.ARM: arms,
            _options.REQUIRE: require,
        }
    )
    only = settings[_options.ARM]
    return Report.of(runs_or_folders, Registry.discover(), settings, only=only).scorecard
