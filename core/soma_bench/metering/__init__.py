"""What each call of an attempt used, also where the provider did not say.

That includes what a call could have read from its own attempt's cache. Budgets and comparisons
both go by these figures.
"""

from soma_bench.metering._estimates import (
    Estimated,
    Habits,
    OwnCache,
    estimate_all,
)
from soma_bench.metering._figures import figures_of_calls
from soma_bench.metering._reported import reported_usage
from soma_bench.metering._step_counts import count_steps
from soma_bench.metering._weights import (
    CACHED_WEIGHT,
    JEV_WEIGHT,
    OUTPUT_WEIGHT,
    miners_weight,
    weighted_tokens,
)

__all__ = [
    "CACHED_WEIGHT",
    "JEV_WEIGHT",
    "OUTPUT_WEIGHT",
    "Estimated",
    "Habits",
    "OwnCache",
    "count_steps",
    "estimate_all",
    "figures_of_calls",
    "miners_weight",
    "reported_usage",
    "weighted_tokens",
]
