"""Scorecards and reports for SOMA Bench.

`scorecard("outputs/my-run")` returns what `soma-bench report` prints, as frozen records. A plugin
whose command ends with a scorecard takes `SCORECARD_OPTIONS` and makes a `Report`.
"""

import importlib
from typing import TYPE_CHECKING

from soma_bench_compare._options import AGAINST, PRODUCT_TRIAL, SCORECARD_OPTIONS

if TYPE_CHECKING:
    from soma_bench_compare._output import Report
    from soma_bench_compare._records import (
        ArmSummary,
        Blocker,
        ComparedTotals,
        Comparison,
        Estimate,
        SomaScore,
    )
    from soma_bench_compare._scorecard import Scorecard, scorecard
    from soma_bench_compare._targets import TargetFacts

__all__ = [
    "AGAINST",
    "PRODUCT_TRIAL",
    "SCORECARD_OPTIONS",
    "ArmSummary",
    "Blocker",
    "ComparedTotals",
    "Comparison",
    "Estimate",
    "Report",
    "Scorecard",
    "SomaScore",
    "TargetFacts",
    "scorecard",
]

# Every start of `soma-bench` imports this package, and these are slow to load.
_LOADED_ON_USE = {
    "ArmSummary": "soma_bench_compare._records",
    "Blocker": "soma_bench_compare._records",
    "ComparedTotals": "soma_bench_compare._records",
    "Comparison": "soma_bench_compare._records",
    "Estimate": "soma_bench_compare._records",
    "Report": "soma_bench_compare._output",
    "Scorecard": "soma_bench_compare._scorecard",
    "SomaScore": "soma_bench_compare._records",
    "TargetFacts": "soma_bench_compare._targets",
    "scorecard": "soma_bench_compare._scorecard",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_LOADED_ON_USE[name]), name)
