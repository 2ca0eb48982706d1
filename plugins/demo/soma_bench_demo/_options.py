"""The options of `soma-bench demo`, which are core's with other defaults."""

from typing import Any

from attrs import evolve

from soma_bench import Option, options
from soma_bench_miner import SIDECAR_OPTIONS

BACKEND = evolve(options.BACKEND, default="openclaw")
OUTPUT_DIR = evolve(
    options.OUTPUT_DIR, help="Where the results go. Default: a new folder under ./outputs."
)
MINER = evolve(
    options.MINER,
    help="Try this miner in place of the demo's own: a file, a folder or a name. Repeatable.",
)
REPETITIONS = evolve(
    options.REPETITIONS, help="How often each task is tried. A SOMA score needs 3."
)
FOR_YOUR_MINER: tuple[Option[Any], ...] = (
    options.SET,
    options.MINER_ENV,
    options.SERVICES,
    *SIDECAR_OPTIONS,
)
"""They mean what they do in a run."""
