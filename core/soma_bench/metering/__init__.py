"""What each call of an attempt used, what it could have read from its own cache, and what a call
without usage is likely to have used. Budgets and comparisons both go by these."""

from soma_bench.metering._estimates import (
    CACHED_WEIGHT,
    OUTPUT_WEIGHT,
    Estimated,
    Habits,
    OwnCache,
    estimate,
    weighted_tokens,
)
from soma_bench.metering._figures import figures_of_recording

__all__ = [
    "CACHED_WEIGHT",
    "OUTPUT_WEIGHT",
    "Estimated",
    "Habits",
    "OwnCache",
    "estimate",
    "figures_of_recording",
    "weighted_tokens",
]
