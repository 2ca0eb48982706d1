"""The flags that only the classic commands have. The rest are core's and the plugins' own."""

from pathlib import Path
from typing import Any

from attrs import evolve

import soma_bench_claude_code as claude_code
import soma_bench_rows as rows
import soma_bench_translation as translation
from soma_bench import Option, options

COPILOT = "copilot"
OPENCLAW = "openclaw"
CLAUDE_CODE = claude_code.BACKEND
"""The SOMA network's backends, past and present, have flags and variables of their own here."""
WITH_A_MINER = (COPILOT, CLAUDE_CODE)
"""These two share the miner's flags, and the variables that begin with `SOMA_COPILOT_`."""

AGENT_NAME = Option[str](
    "agent_name",
    str,
    "",
    "The agent to run. claude_code means claude-code.",
    required=True,
    catalog="backends",
)
OUTPUT_DIR = evolve(options.OUTPUT_DIR, help="The run's folder. Default: under ./outputs.")
EXECUTE = Option[bool]("execute", bool, False, "Run the agent. Without it, only write the plans.")

DATASET = Option[Path]("dataset", Path, Path(), "The manifest of tasks to run.", required=True)
RUNTIME_BACKEND = Option[str](
    "runtime_backend", str, OPENCLAW, "The agent to run.", catalog="backends"
)
WORKSPACE = Option[str](
    "workspace",
    str,
    "docker",
    "Only recorded in the plan; it has no other effect.",
    choices=("docker",),
    in_short_help=False,
)
N_LIMIT = Option[int]("n_limit", int, 0, "Run only the first N rows; 0 means all.", minimum=0)
IMAGE = Option[str | None](
    "image", str, None, "The prefix of each agent_image label in the plan.", in_short_help=False
)
TARGET = Option[str](
    "target",
    str,
    "container",
    "The suffix of each agent_image label in the plan.",
    in_short_help=False,
)
OUTPUT_FILE = Option[Path | None]("output_file", Path, None, "Also save the JSON here.")
RESULTS = Option[Path](
    "file", Path, Path(), "An output.jsonl, or its folder.", positional=True, required=True
)
MANIFEST_FILE = Option[Path]("output_file", Path, Path(), "The manifest to write.", required=True)

GRADE = Option[bool](
    "swerebench_eval", bool, False, "Grade the patch.", env=("SOMA_SWEREBENCH_EVAL",)
)
GRADE_TIMEOUT = Option[float | None](
    "swerebench_timeout",
    float,
    None,
    "The same as --grade-timeout.",
    minimum=0.1,
    in_short_help=False,
)
RUN_ID_HEADER = Option[str | None](
    "openclaw_run_id_header_value",
    str,
    None,
    "Sent to the model's endpoint as X-Run-Id, and as the bearer token if no key is sent.",
    env=("SOMA_COPILOT_RUN_ID_HEADER_VALUE", "SOMA_OPENCLAW_RUN_ID_HEADER_VALUE"),
    in_short_help=False,
)
IGNORE_API_KEY = Option[bool](
    "openclaw_ignore_api_key", bool, False, "The same as --keyless.", in_short_help=False
)
CONTAINER_IMAGE = Option[str | None](
    "openclaw_container_image",
    str,
    None,
    "The same as --openclaw-gateway-image.",
    in_short_help=False,
)
CURRENT_USER = Option[bool](
    "openclaw_current_user",
    bool,
    False,
    "Has no effect, since every file that a run writes already belongs to you.",
    in_short_help=False,
)
SCRIPT = Option[Path | None](
    "copilot_compression_script_path",
    Path,
    None,
    "Your miner. It runs in a container unless --miner-runtime says otherwise.",
    env=("SOMA_COPILOT_COMPRESSION_SCRIPT_PATH",),
)
AUTOBUILD = Option[bool](
    "copilot_compression_service_autobuild",
    bool,
    False,
    "The same as --miner-rebuild.",
    in_short_help=False,
)
BUILD_CONTEXT = Option[Path | None](
    "copilot_compression_service_build_context",
    Path,
    None,
    "The same as --miner-build-context.",
    in_short_help=False,
)


def _second_spelling(option: Option[Any]) -> Option[Any]:
    """The same flag without the name of an agent in front."""
    name = option.name.partition("_")[2]
    return evolve(
        option, name=name, help=f"The same as {option.flag}.", env=(), in_short_help=False
    )


NEUTRAL: dict[Option[Any], Option[Any]] = {
    option: _second_spelling(option)
    for option in (RUN_ID_HEADER, IGNORE_API_KEY, SCRIPT, AUTOBUILD, BUILD_CONTEXT)
}
"""Read either with `_spellings.as_given`."""


def _variable(name: str, kind: type, default: Any) -> Option[Any]:
    """A setting that has no flag."""
    return Option(name.lower(), kind, default, "", env=(name,))


OUTPUT_ROOT = _variable("SOMA_BENCHMARK_OUTPUT_DIR", Path, Path("outputs/soma-bench-local"))
EXECUTE_VARIABLE = evolve(EXECUTE, env=("SOMA_BENCHMARK_EXECUTE",))
USE_SIDECAR = _variable("SOMA_COPILOT_USE_COMPOSE_COMPRESSION_SERVICE", bool, True)
AGENT_TIMEOUT = evolve(
    _variable("SOMA_HARNESS_AGENT_TIMEOUT_SECONDS", float, 0.0),
    env=("SOMA_HARNESS_AGENT_TIMEOUT_SECONDS", "SOMA_COPILOT_AGENT_TIMEOUT_SECONDS"),
)
GRACE = _variable("COMPACT_BENCH_AGENT_TIMEOUT_GRACE_SECONDS", float, 120.0)
PROJECT = _variable("SOMA_COPILOT_COMPOSE_PROJECT", str, None)
UPSTREAM = _variable("SOMA_CLAUDE_CODE_UPSTREAM_BASE_URL", str, None)
SERVICES = _variable("PROXY_COMPRESSOR_SERVICES", str, "jev")
COPILOT_RUN_ID = _variable("SOMA_COPILOT_RUN_ID", str, None)
PLUGIN_ENABLED = _variable("SOMA_OPENCLAW_PLUGIN_ENABLED", bool, None)

TRANSLATION_VARIABLES: options.Group = (
    evolve(translation.TRANSLATE, env=("PROXY_OPENAI_TRANSLATION",)),
    evolve(translation.CARRY_REASONING, env=("PROXY_OPENAI_CARRY_REASONING",)),
    evolve(translation.SORT_TOOLS, env=("PROXY_OPENAI_SORT_TOOLS",)),
    evolve(translation.EFFORT, env=("PROXY_OPENAI_REASONING_EFFORT",)),
)
"""Each is the plugin's own option, with the network's variable added."""
VARIABLES_OF_SOLVE: options.Group = (OUTPUT_ROOT, EXECUTE_VARIABLE)
"""`benchmark-run-infer` does not read them."""
VARIABLES: options.Group = (
    *VARIABLES_OF_SOLVE,
    *TRANSLATION_VARIABLES,
    USE_SIDECAR,
    AGENT_TIMEOUT,
    GRACE,
    PROJECT,
    UPSTREAM,
    SERVICES,
    COPILOT_RUN_ID,
    PLUGIN_ENABLED,
)

_FOR_THE_MINER: options.Group = (SCRIPT, AUTOBUILD, BUILD_CONTEXT)
FLAGS_OF_AGENT: dict[str, options.Group] = {
    OPENCLAW: (CONTAINER_IMAGE, CURRENT_USER),
    **dict.fromkeys(WITH_A_MINER, _FOR_THE_MINER),
}
AGENT_FLAGS: options.Group = (
    GRADE,
    GRADE_TIMEOUT,
    # In spite of their names, the SOMA network gives these two to every agent.
    RUN_ID_HEADER,
    IGNORE_API_KEY,
    *FLAGS_OF_AGENT[OPENCLAW],
    *_FOR_THE_MINER,
)
_FOR_RUNNING: options.Group = (
    rows.BENCHMARK_TYPE,
    OUTPUT_DIR,
    EXECUTE,
    options.CONCURRENCY,
    *AGENT_FLAGS,
    *NEUTRAL.values(),
    *options.FOR_MODEL,
    *options.FOR_BUDGETS,
    *options.FOR_GRADING,
    options.PROTECT,
    options.MINER_VIEW,
    options.ON_MINER_ERROR,
    options.SERVICES,
    options.SANDBOX,
    options.AGENT_NETWORK,
    options.RETRIES,
    options.RETRY_DELAY,
    options.REMOVE_IMAGES,
)
FOR_SOLVE: options.Group = (AGENT_NAME, options.BENCHMARK, options.INSTANCE_ID, *_FOR_RUNNING)
FOR_RUN_INFER: options.Group = (
    DATASET,
    RUNTIME_BACKEND,
    rows.SPLIT,
    N_LIMIT,
    options.SELECT,
    IMAGE,
    TARGET,
    WORKSPACE,
    options.DRY_RUN,
    *_FOR_RUNNING,
)
FOR_MAKE_MANIFEST: options.Group = (*options.FOR_TASKS, MANIFEST_FILE)
FOR_EVAL: options.Group = (RESULTS, OUTPUT_FILE)
