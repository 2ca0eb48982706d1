"""The SOMA network's set-up, from its code's defaults at the date in the docs' soma-score.md."""

import soma_bench_rows as rows
from soma_bench import Preset, options

NETWORK = Preset(
    "network",
    "The SOMA network's agent, model and limits, as read in December 2026.",
    {
        options.BACKEND: "claude-code",
        options.MODEL: "anthropic/claude-haiku-5.5",
        options.PROVIDER: "azure/global",
        options.EFFORT: "medium",
        rows.HINTS: True,
        options.REPETITIONS: 3,
        options.TIMEOUT: 3000,
        options.CONTEXT_WINDOW: 200_000,
    },
)
