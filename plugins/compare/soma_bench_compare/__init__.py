"""Scorecards, reports and comparison manifests for SOMA Bench.

`scorecard("outputs/my-run")` returns what `soma-bench report` prints, as frozen records.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from soma_bench_compare._records import (
        ArmSummary,
        Blocker,
        ComparedTotals,
        Comparison,
        Estimate,
        Scorecard,
        SomaScore,
    )
    from soma_bench_compare._scorecard import scorecard

__all__ = [
    "ArmSummary",
    "Blocker",
    "ComparedTotals",
    "Comparison",
    "Estimate",
    "Scorecard",
    "SomaScore",
    "scorecard",
]


def __getattr__(name: str) -> Any:
    """Import on use: every start of `soma-bench` imports this package."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = "_scorecard" if name == "scorecard" else "_records"
    return getattr(import_module(f"{__name__}.{module}"), name)
