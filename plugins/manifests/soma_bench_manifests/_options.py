"""The options of `soma-bench compare`, and of the backend that runs its command targets."""

from pathlib import Path

from attrs import evolve

from soma_bench import Option, Role, options
from soma_bench_compare import SCORECARD_OPTIONS

MANIFEST = Option[Path | None](
    "manifest",
    Path,
    None,
    "A JSON file of targets and tasks.",
    positional=True,
    required=True,
    affects_results=False,
)
OUTPUT = Option[Path | None](
    "output", Path, None, "Also write the JSON here.", metavar="FILE", affects_results=False
)
ARTIFACTS = Option[Path | None](
    "artifacts",
    Path,
    None,
    "Keep each attempt's workspace and result here, outside every task's folder.",
    metavar="DIR",
    affects_results=False,
)
# These four are core's, with the defaults that a manifest has.
REPETITIONS = evolve(options.REPETITIONS, default=3, help="How often each target tries each task.")
SANDBOX = evolve(
    options.SANDBOX,
    help="Where targets and checks run. Default: docker for a backend, local for a command.",
)
RUN_DIR = evolve(options.OUTPUT_DIR, help="The run's folder. Give the same one again to resume.")
BACKEND = evolve(options.BACKEND, help="The agent for targets that do not name one.")

REVISION = Option[str | None](
    "target_revision",
    str,
    None,
    "A target's revision. `soma-bench compare` takes it from the manifest.",
    affects_results=False,  # it does so as the agent's version, in the backend's description
)

FOR_COMPARE: options.Group = (
    MANIFEST,
    REPETITIONS,
    OUTPUT,
    options.DRY_RUN,
    options.ESTIMATE_FROM,
    ARTIFACTS,
    RUN_DIR,
    SANDBOX,
    BACKEND,
    *(each for each in options.FOR_RUNNING if each not in (options.OUTPUT_DIR, options.SANDBOX)),
    options.REDO,
    *options.FOR_TASKS,
    *(each for each in options.FOR_ARMS if each.role is Role.COMPRESSION),
    options.MINER_ENV,
    *options.FOR_AGENTS,
    *options.FOR_MODEL,
    *options.FOR_BUDGETS,
    *options.FOR_GRADING,
    *SCORECARD_OPTIONS,
)
PER_TARGET: options.Group = (
    *options.FOR_AGENTS,
    options.BASE_URL,
    options.KEYLESS,
    options.API_VERSION,
    options.HEADER,
    options.PROVIDER,
    options.EFFORT,
    options.EXTRA_BODY,
    options.CONTEXT_WINDOW,
    options.CACHE_MARKS,
    options.PRICES,
    options.TIMEOUT,
    options.MAX_CALLS,
    options.MAX_TOKENS,
    options.MAX_ATTEMPT_COST,
)
"""Those of core's that a target's `options` may set, beside its backend's and its miner's."""
