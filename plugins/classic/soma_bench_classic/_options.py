"""The flags that only the classic commands have. The rest are core's and the plugins' own."""

from pathlib import Path
from typing import Any

from attrs import evolve

import soma_bench_rows as rows
from soma_bench import Option, options

AGENT_NAME = Option[str]("agent_name", str, "", "copilot, openclaw or any backend.", required=True)
BATCH = Option[Path | None]("batch_input_json", Path, None, "Tasks, in place of --instance-id.")
OUTPUT_DIR = evolve(options.OUTPUT_DIR, help="The run's folder. Default: under ./outputs.")
EXECUTE = Option[bool]("execute", bool, False, "Run the agent. Without it, only write the plans.")

DATASET = Option[Path]("dataset", Path, Path(), "The manifest.", required=True)
RUNTIME_BACKEND = Option[str]("runtime_backend", str, "openclaw", "The agent to run.")
WORKSPACE = Option[str]("workspace", str, "docker", "Recorded in the plan.", choices=("docker",))
MAX_ITERATIONS = Option[int]("max_iterations", int, 100, "Recorded in the plan.", minimum=1)
N_LIMIT = Option[int]("n_limit", int, 0, "Only the first N rows; 0 is all.", minimum=0)
IMAGE = Option[str | None]("image", str, None, "How the plan's agent_image labels begin.")
TARGET = Option[str]("target", str, "container", "How the plan's agent_image labels end.")
OUTPUT_FILE = Option[Path | None]("output_file", Path, None, "Also save the JSON here.")
RESULTS = Option[Path](
    "file", Path, Path(), "An output.jsonl, or its folder.", positional=True, required=True
)
MANIFEST_FILE = Option[Path]("output_file", Path, Path(), "The manifest to write.", required=True)

GRADE = Option[bool](
    "swerebench_eval", bool, False, "Grade the patch.", env=("SOMA_SWEREBENCH_EVAL",)
)
GRADE_TIMEOUT = Option[float | None](
    "swerebench_timeout", float, None, "The same as --grade-timeout.", minimum=0.1
)
RUN_ID_HEADER = Option[str | None](
    "openclaw_run_id_header_value", str, None, "Sent to the model's endpoint as X-Run-Id."
)
IGNORE_API_KEY = Option[bool]("openclaw_ignore_api_key", bool, False, "The same as --keyless.")
CONTAINER_IMAGE = Option[str | None](
    "openclaw_container_image", str, None, "The same as --openclaw-gateway-image."
)
CURRENT_USER = Option[bool](
    "openclaw_current_user", bool, False, "Always so: every file that a run writes is yours."
)
SCRIPT = Option[Path | None](
    "copilot_compression_script_path",
    Path,
    None,
    "Your miner. It runs in a container unless --miner-runtime says otherwise.",
    env=("SOMA_COPILOT_COMPRESSION_SCRIPT_PATH",),
)
AUTOBUILD = Option[bool](
    "copilot_compression_service_autobuild", bool, False, "The same as --miner-rebuild."
)
BUILD_CONTEXT = Option[Path | None](
    "copilot_compression_service_build_context", Path, None, "The same as --miner-build-context."
)


def _variable(name: str, kind: type, default: Any) -> Option[Any]:
    """A setting that has no flag."""
    return Option(name.lower(), kind, default, "", env=(name,))


OUTPUT_ROOT = _variable("SOMA_BENCHMARK_OUTPUT_DIR", Path, Path("outputs/soma-bench-local"))
USE_SIDECAR = _variable("SOMA_COPILOT_USE_COMPOSE_COMPRESSION_SERVICE", bool, True)
COMPRESSION_ENABLED = _variable("PROXY_COMPRESSION_ENABLED", bool, True)
COPILOT_TIMEOUT = _variable("SOMA_COPILOT_AGENT_TIMEOUT_SECONDS", float, 0.0)
COPILOT_RUN_ID = _variable("SOMA_COPILOT_RUN_ID", str, None)
KEEP_WORKSPACE = _variable("SOMA_OPENCLAW_KEEP_WORKSPACE", bool, False)
CLEANUP_REPO = _variable("SOMA_COPILOT_CLEANUP_REPO", bool, True)
PLUGIN_ENABLED = _variable("SOMA_OPENCLAW_PLUGIN_ENABLED", bool, None)
RUN_ID_HEADER_VARIABLES = evolve(
    RUN_ID_HEADER,
    env=(
        "SOMA_COPILOT_RUN_ID_HEADER_VALUE",
        "SOMA_OPENCLAW_RUN_ID_HEADER_VALUE",
        "PROXY_RUN_ID_HEADER_VALUE",
    ),
)
MAX_ITERATIONS_VARIABLE = evolve(MAX_ITERATIONS, env=("SOMA_BENCHMARK_MAX_ITERATIONS",))
SOLVE_DEFAULTS: options.Group = (
    evolve(EXECUTE, env=("SOMA_BENCHMARK_EXECUTE",)),
    evolve(WORKSPACE, env=("SOMA_BENCHMARK_WORKSPACE",)),
    MAX_ITERATIONS_VARIABLE,
)
"""Variables that only `benchmark-solve` reads."""
VARIABLES: options.Group = (
    OUTPUT_ROOT,
    USE_SIDECAR,
    COMPRESSION_ENABLED,
    COPILOT_TIMEOUT,
    COPILOT_RUN_ID,
    KEEP_WORKSPACE,
    CLEANUP_REPO,
    PLUGIN_ENABLED,
    RUN_ID_HEADER_VARIABLES,
    *SOLVE_DEFAULTS,
)

AGENT_FLAGS: options.Group = (
    GRADE,
    GRADE_TIMEOUT,
    RUN_ID_HEADER,
    IGNORE_API_KEY,
    CONTAINER_IMAGE,
    CURRENT_USER,
    SCRIPT,
    AUTOBUILD,
    BUILD_CONTEXT,
)
_FOR_RUNNING: options.Group = (
    rows.BENCHMARK_TYPE,
    OUTPUT_DIR,
    EXECUTE,
    options.CONCURRENCY,
    *AGENT_FLAGS,
    *options.FOR_MODEL,
    *options.FOR_BUDGETS,
    *options.FOR_GRADING,
    options.PROTECT,
    options.ON_MINER_ERROR,
    options.SANDBOX,
    options.RETRIES,
    options.RETRY_DELAY,
    options.REMOVE_IMAGES,
)
_FOR_MANIFESTS: options.Group = (
    DATASET,
    RUNTIME_BACKEND,
    rows.SPLIT,
    N_LIMIT,
    options.SELECT,
    IMAGE,
    TARGET,
)
FOR_SOLVE: options.Group = (
    AGENT_NAME,
    options.BENCHMARK,
    options.INSTANCE_ID,
    BATCH,
    *_FOR_RUNNING,
)
FOR_RUN_INFER: options.Group = (
    *_FOR_MANIFESTS,
    WORKSPACE,
    MAX_ITERATIONS,
    options.DRY_RUN,
    *_FOR_RUNNING,
)
FOR_BUILD_IMAGES: options.Group = (*_FOR_MANIFESTS, OUTPUT_FILE)
_PREBAKE_VALUES = "repo dataset split namespace concurrency limit select instance_id source_image"
FOR_PREBAKE: options.Group = (
    *(Option(name, str, None, "") for name in (*_PREBAKE_VALUES.split(), "base_dind_image")),
    *(
        Option(name, bool, False, "")
        for name in ("dry_run", "force", "keep_source_images", "no_push")
    ),
)
