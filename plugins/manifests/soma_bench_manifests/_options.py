"""The options of `soma-bench compare`."""

from pathlib import Path

from soma_bench import Option

MANIFEST = Option[Path | None](
    "manifest",
    Path,
    None,
    "A JSON file of targets and tasks.",
    positional=True,
    required=True,
    affects_results=False,
)
REPETITIONS = Option[int](
    "repetitions", int, 3, "Attempts per task and target.", minimum=1, affects_results=False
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
SANDBOX = Option[str | None](
    "sandbox",
    str,
    None,
    "Where targets and checks run. Default: docker for a backend, local for a command.",
)
RUN_DIR = Option[Path | None](
    "output_dir",
    Path,
    None,
    "The run's folder; naming it again resumes. Default: a new one.",
    affects_results=False,
)
