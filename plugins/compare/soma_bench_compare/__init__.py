"""Scorecards and reports for SOMA Bench.

`scorecard("outputs/my-run")` returns what `soma-bench report` prints, as frozen records.
`soma_score` scores figures from anywhere. A plugin whose command ends with a scorecard takes
`SCORECARD_OPTIONS` and makes a `Report`.
"""

import importlib
from typing import TYPE_CHECKING

from soma_bench_compare._options import AGAINST, PRODUCT_TRIAL, REQUIRE, SCORECARD_OPTIONS

if TYPE_CHECKING:
    from soma_bench_compare._from_python import scorecard
    from soma_bench_compare._output import Report
    from soma_bench_compare._records import (
        ArmSummary,
        Blocker,
        ComparedTotals,
        Comparison,
        ConditionCheck,
        Estimate,
        Gate,
        PairedCount,
        Pairs,
        Place,
        Requirements,
        Row,
        Shortfall,
        SomaScore,
        Stopping,
        TaskScore,
        Tokens,
    )
    from soma_bench_compare._score.of_figures import soma_score
    from soma_bench_compare._scorecard import Scorecard
    from soma_bench_compare._targets import TargetFacts

__all__ = [
    "AGAINST",
    "PRODUCT_TRIAL",
    "REQUIRE",
    "SCORECARD_OPTIONS",
    "ArmSummary",
    "Blocker",
    "ComparedTotals",
    "Comparison",
    "ConditionCheck",
    "Estimate",
    "Gate",
    "PairedCount",
    "Pairs",
    "Place",
    "Report",
    "Requirements",
    "Row",
    "Scorecard",
    "Shortfall",
    "SomaScore",
    "Stopping",
    "TargetFacts",
    "TaskScore",
    "Tokens",
    "scorecard",
    "soma_score",
]

# Every start of `soma-bench` imports this package, and these are slow to load.
_LOADED_ON_USE = (
    "_records",
    "_targets",
    "_score.of_figures",
    "_scorecard",
    "_output",
    "_from_python",
)

if not TYPE_CHECKING:

    def __getattr__(name):
        if name in __all__:
            for private in _LOADED_ON_USE:
                module = importlib.import_module(f"{__name__}.{private}")
                if hasattr(module, name):
                    return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
