"""Core's options. Read one with `settings[options.TIMEOUT]`; reuse the groups in commands."""

from pathlib import Path
from typing import Any

from soma_bench._model.option import Option, Role

__all__ = [
    "AGENT_ENV",
    "AGENT_MOUNT",
    "AGENT_NETWORK",
    "AGENT_SETTINGS",
    "ALL",
    "API_KEY",
    "API_VERSION",
    "BACKEND",
    "BASELINE",
    "BASE_URL",
    "BENCHMARK",
    "CACHE_MARKS",
    "CALL_TIMEOUT",
    "COMPRESSOR",
    "CONCURRENCY",
    "CONTEXT_WINDOW",
    "DEADLINE",
    "DEFAULT_IMAGE",
    "DRY_RUN",
    "EFFORT",
    "ESTIMATE_FROM",
    "EXECUTOR",
    "EXTRA_BODY",
    "FOR_AGENTS",
    "FOR_ARMS",
    "FOR_BUDGETS",
    "FOR_GRADING",
    "FOR_MINER_MODEL",
    "FOR_MODEL",
    "FOR_RUNNING",
    "FOR_TASKS",
    "GRADE",
    "GRADE_EMPTY",
    "GRADE_NETWORK",
    "GRADE_TIMEOUT",
    "HEADER",
    "INSTANCE_ID",
    "JSON",
    "KEYLESS",
    "KEYS_OF_ARMS",
    "LIMIT",
    "MAX_ATTEMPT_COST",
    "MAX_CALLS",
    "MAX_COST",
    "MAX_TOKENS",
    "MCP_SERVERS",
    "MINER",
    "MINER_API_KEY",
    "MINER_BASE_URL",
    "MINER_ENV",
    "MINER_MODEL",
    "MINER_PRICES",
    "MINER_VIEW",
    "MODEL",
    "OFFICIAL_VERDICTS",
    "ON_MINER_ERROR",
    "OUTPUT_DIR",
    "PRESET",
    "PRICES",
    "PROTECT",
    "PROVIDER",
    "PROVIDER_RETRIES",
    "PROXY_LISTEN",
    "RECORDED_IMAGES",
    "REDO",
    "REMOVE_IMAGES",
    "REPETITIONS",
    "RESUMED_ARMS",
    "RETRIES",
    "RETRY_DELAY",
    "RUN_IDLE_MINERS",
    "SAMPLE",
    "SANDBOX",
    "SEED",
    "SELECT",
    "SERVICES",
    "SET",
    "SHARD",
    "SKIP_UNSUPPORTED",
    "TASKS",
    "TIMEOUT",
    "Group",
]

PRESET = Option[str | None](
    "preset",
    str,
    None,
    "Set several flags at once. A flag that you give wins.",
    metavar="NAME",
    affects_results=False,  # what it sets does
    in_short_help=True,
    catalog="presets",
)

TASKS = Option[Path | None](
    "tasks", Path, None, "A file or folder of tasks.", affects_results=False, in_short_help=True
)
BENCHMARK = Option[str | None](
    "benchmark",
    str,
    None,
    "A named set of tasks, such as a published dataset.",
    affects_results=False,
    in_short_help=True,
    metavar="NAME",
)
INSTANCE_ID = Option[tuple[str, ...]](
    "instance_id",
    str,
    (),
    "Run only this task. Repeatable.",
    multiple=True,
    affects_results=False,
    in_short_help=True,
    metavar="ID",
)
SELECT = Option[Path | None](
    "select",
    Path,
    None,
    "Run only the tasks in this file, which has one id on each line.",
    affects_results=False,
)
LIMIT = Option[int | None](
    "limit",
    int,
    None,
    "Run only the first N tasks.",
    minimum=1,
    affects_results=False,
    in_short_help=True,
)
SAMPLE = Option[int | None](
    "sample",
    int,
    None,
    "Draw N tasks, spread across repositories. A larger N keeps the tasks of a smaller one.",
    minimum=1,
    affects_results=False,
    in_short_help=True,
)
SEED = Option[int](
    "seed",
    int,
    0,
    "The random seed for --sample, and for the order of tasks in a run that may stop early.",
    affects_results=False,
)
SHARD = Option[str | None](
    "shard",
    str,
    None,
    "Split the tasks into N even parts and run part I, counted from 1. `soma-bench merge` "
    "joins the parts.",
    metavar="I/N",
    affects_results=False,
)
SKIP_UNSUPPORTED = Option[bool](
    "skip_unsupported",
    bool,
    False,
    "Skip and list the tasks that cannot be run or graded here, instead of refusing to start.",
    affects_results=False,
)

BACKEND = Option[str | None](
    "backend",
    str,
    None,
    "The agent to run.",
    affects_results=False,
    in_short_help=True,
    catalog="backends",
)
MINER = Option[tuple[str, ...]](
    "miner",
    str,
    (),
    "A miner (context compressor) to test: a file, a folder, a package or a name. Repeatable.",
    multiple=True,
    metavar="[NAME=]MINER",
    affects_results=False,
    in_short_help=True,
    catalog="miners",
)
MINER_ENV = Option[tuple[str, ...]](
    "miner_env",
    str,
    (),
    "Set an environment variable for the miner NAME, or for all miners. Without a VALUE, "
    "yours is passed on. Only a hash is stored. Repeatable.",
    multiple=True,
    metavar="[NAME:]VARIABLE[=VALUE]",
    passes_secrets=True,
    affects_results=False,  # each miner's own variables do
)
"""`Registry.chosen_miners` puts them in each `Miner.variables`."""
SET = Option[tuple[str, ...]](
    "set",
    str,
    (),
    "Try each of these values for a constant in the miner NAME, or in all miners that have "
    "it. Repeatable; several constants give every combination.",
    multiple=True,
    metavar="[NAME:]CONSTANT=V1,V2",
    affects_results=False,  # each variant's source does
    in_short_help=True,
)
"""`Registry.chosen_miners` gives the variants in their miner's place."""
BASELINE = Option[bool](
    "baseline",
    bool,
    False,
    "Also run without a miner, for comparison.",
    affects_results=False,
    in_short_help=True,
)
REPETITIONS = Option[int](
    "repetitions",
    int,
    1,
    "How often each task is tried.",
    minimum=1,
    affects_results=False,
    in_short_help=True,
)
COMPRESSOR = Option[str | None](
    "compressor",
    str,
    None,
    "The plugin that runs your miner files. A miner that is given by name keeps its own.",
    role=Role.COMPRESSION,
    catalog="compressors",
)
"""Read it with `registry.compressor_of(miner, settings)`, which knows the default."""
PROTECT = Option[str](
    "protect",
    str,
    "first-user",
    "Which messages miners can neither see nor change. first-user hides the system and "
    "developer messages and the task; all-user also hides later user messages.",
    choices=("first-user", "all-user", "none"),
    role=Role.COMPRESSION,
)
MINER_VIEW = Option[str](
    "miner_view",
    str,
    "native",
    "The form in which miners see calls to Anthropic's Messages API: unchanged (native), as "
    "on the SOMA network, or as Chat messages. Calls to the Responses API are always shown as "
    "Chat messages.",
    choices=("native", "chat"),
    role=Role.COMPRESSION,
)
ON_MINER_ERROR = Option[str](
    "on_miner_error",
    str,
    "fail",
    "What happens when a miner fails: the attempt fails, or the original messages are sent "
    "and the error is counted.",
    choices=("fail", "passthrough"),
    role=Role.COMPRESSION,
)
SERVICES = Option[bool](
    "services",
    bool,
    True,
    "Let a miner that declares `services` ask the decision model Jev. Those calls use your "
    "endpoint and key.",
    role=Role.COMPRESSION,
)
MINER_MODEL = Option[str | None](
    "miner_model",
    str,
    None,
    "A model that compressors may call, for example to summarise. Its cost counts as theirs.",
    metavar="MODEL",
    role=Role.COMPRESSION,
)
MINER_PRICES = Option[str | None](
    "miner_prices",
    str,
    None,
    "The prices of --miner-model, written as for --prices.",
    metavar="PRICES",
    role=Role.COMPRESSION,
)
MINER_BASE_URL = Option[str | None](
    "miner_base_url",
    str,
    None,
    "The endpoint of --miner-model, whose key is read from SOMA_MINER_API_KEY. Default: the "
    "agent's endpoint and key.",
    metavar="URL",
    role=Role.COMPRESSION,
)
MINER_API_KEY = Option[str | None](
    "miner_api_key",
    str,
    None,
    "The key of --miner-base-url.",
    env=("SOMA_MINER_API_KEY",),
    secret=True,
    role=Role.COMPRESSION,
)

# These four affect results through the hashes in `ArmRecord.additions`.
AGENT_MOUNT = Option[tuple[str, ...]](
    "agent_mount",
    str,
    (),
    "A file or folder that the agent may read. A program in a folder called bin goes on its "
    "PATH. Repeatable.",
    multiple=True,
    metavar="PATH[:TARGET]",
    role=Role.MOUNT,
    affects_results=False,
)
AGENT_ENV = Option[tuple[str, ...]](
    "agent_env",
    str,
    (),
    "Set an environment variable for the agent. Without a VALUE, yours is passed on. Only a "
    "hash is stored. Repeatable.",
    multiple=True,
    metavar="NAME[=VALUE]",
    passes_secrets=True,
    affects_results=False,
)
AGENT_SETTINGS = Option[str | None](
    "agent_settings",
    str,
    None,
    "The agent's own settings, such as hooks, as JSON or as lines of TOML.",
    metavar="JSON",
    affects_results=False,
)
"""For a backend to list among its own options, if it hands `Additions.settings` on."""
MCP_SERVERS = Option[str | None](
    "mcp_servers",
    str,
    None,
    "MCP servers for the agent, by name. Each has `command` and `args`, or `url`.",
    metavar="JSON",
    affects_results=False,
)
"""Likewise for `Additions.mcp_servers`."""

MODEL = Option[str | None](
    "model",
    str,
    None,
    "The model's id. Or set LLM_MODEL.",
    env=("LLM_MODEL", "OPENAI_MODEL", "OPENROUTER_MODEL"),
    in_short_help=True,
    metavar="ID",
)
BASE_URL = Option[str | None](
    "base_url",
    str,
    None,
    "The model's endpoint. Or set LLM_BASE_URL. The key is read from LLM_API_KEY. ./.env may "
    "hold all three.",
    env=("LLM_BASE_URL", "OPENAI_BASE_URL", "OPENROUTER_BASE_URL"),
    metavar="URL",
    affects_results=False,
    in_short_help=True,
)
API_KEY = Option[str | None](
    "api_key",
    str,
    None,
    "The endpoint's key.",
    env=("LLM_API_KEY", "OPENAI_API_KEY", "OPENROUTER_API_KEY"),
    secret=True,
)
KEYS_OF_ARMS = Option[tuple[str, ...]](
    "keys_of_arms",
    str,
    (),
    "The keys of the arms' own endpoints, which no agent or miner of any arm may get.",
    multiple=True,
    secret=True,
)
KEYLESS = Option[bool](
    "keyless",
    bool,
    False,
    "Use an endpoint that needs no key. None is sent.",
    affects_results=False,
)
API_VERSION = Option[str | None](
    "api_version", str, None, "Sent as the query parameter api-version.", env=("LLM_API_VERSION",)
)
HEADER = Option[tuple[str, ...]](
    "header",
    str,
    (),
    "A header to add to model calls. Repeatable.",
    multiple=True,
    metavar="'NAME: VALUE'",
    passes_secrets=True,
    affects_results=False,
)
PROVIDER = Option[str | None](
    "provider",
    str,
    None,
    "Which host a router such as OpenRouter must use, or `any`. Default: the host that "
    "answers the run's first call.",
    metavar="NAME",
    affects_results=False,  # the folder holds each arm to its host in another way
)
EFFORT = Option[str | None](
    "effort",
    str,
    None,
    "The model's reasoning effort, such as low or high, whatever the agent asks for.",
    metavar="LEVEL",
)
EXTRA_BODY = Option[str | None](
    "extra_body", str, None, "An object to merge into every model request.", metavar="JSON"
)
CONTEXT_WINDOW = Option[int | None](
    "context_window",
    int,
    None,
    "The size of the model's context window, in tokens. Default: what the endpoint or the "
    "price list says.",
    minimum=1,
)
CACHE_MARKS = Option[bool](
    "cache_marks",
    bool,
    True,
    "Ask the provider to cache the prompt, if the model needs that and the agent does not ask.",
    affects_results=False,  # a folder keeps the choice of its first results
)
PROVIDER_RETRIES = Option[int](
    "provider_retries",
    int,
    10,
    "How often a model call is retried after a temporary error.",
    minimum=0,
    affects_results=False,
)
PRICES = Option[str | None](
    "prices",
    str,
    None,
    "The model's prices in dollars per million tokens, written as "
    "input=1,output=4,cache_read=0.1,cache_write=1.25.",
    metavar="PRICES",
)
CALL_TIMEOUT = Option[float](
    "call_timeout",
    float,
    900.0,
    "Seconds that one model call may take.",
    env=("PROXY_UPSTREAM_TIMEOUT_SECONDS",),
    minimum=0.1,
    affects_results=False,
)
PROXY_LISTEN = Option[str](
    "proxy_listen",
    str,
    "127.0.0.1:0",
    "Where the metering proxy listens. Change it only for remote sandboxes that have no "
    "tunnel to this machine.",
    metavar="HOST:PORT",
    affects_results=False,
)

TIMEOUT = Option[float | None](
    "timeout",
    float,
    None,
    "The agent's time limit in each attempt. Default: the task's own, else 3600.",
    minimum=0.1,
    in_short_help=True,
    metavar="SECONDS",
)
MAX_CALLS = Option[int]("max_calls", int, 500, "The most model calls in one attempt.", minimum=1)
MAX_TOKENS = Option[int](
    "max_tokens",
    int,
    50_000_000,
    "The most tokens in one attempt, cached ones included.",
    minimum=1,
)
MAX_ATTEMPT_COST = Option[float | None](
    "max_attempt_cost",
    float,
    None,
    "The most dollars that one attempt may spend.",
    minimum=0,
    metavar="USD",
)
MAX_COST = Option[float | None](
    "max_cost",
    float,
    None,
    "The most dollars to spend, resumed runs included.",
    minimum=0,
    metavar="USD",
    affects_results=False,
    in_short_help=True,
)

GRADE = Option[bool]("grade", bool, True, "Grade each attempt.", affects_results=False)
GRADE_EMPTY = Option[bool](
    "grade_empty", bool, False, "Run the tests even for an empty patch.", affects_results=False
)
GRADE_TIMEOUT = Option[float | None](
    "grade_timeout",
    float,
    None,
    "Seconds that a task's tests may take. Default: the task's own, else 1800.",
    env=("SOMA_SWEREBENCH_TIMEOUT",),
    minimum=0.1,
)
GRADE_NETWORK = Option[str](
    "grade_network",
    str,
    "none",
    "The network that all tests run in, such as bridge. If you give none, tests that are "
    "known to need a network get bridge.",
    env=("SOMA_TASK_EVAL_NETWORK",),
)

OFFICIAL_VERDICTS = Option[bool](
    "official_verdicts",
    bool,
    False,
    "Grade exactly by the benchmark's own rules, which keep a patch's edits to the test settings.",
)

OUTPUT_DIR = Option[Path | None](
    "output_dir",
    Path,
    None,
    "The run's folder. Default: one under ./outputs.",
    affects_results=False,
    in_short_help=True,
    metavar="DIR",
)
SANDBOX = Option[str | None](
    "sandbox", str, None, "Where agents and tests run.", in_short_help=True, catalog="sandboxes"
)
"""Read it with `registry.sandboxes.chosen(settings)`, which knows the default."""
AGENT_NETWORK = Option[bool | None](
    "agent_network",
    bool,
    None,
    "Give agents internet access, unless their task forbids it. For tasks that ask for it, "
    "you must give this flag or its --no- form.",
)
DEFAULT_IMAGE = Option[str](
    "default_image",
    str,
    "python:3.12-bookworm",
    "The image for tasks that name none.",
    env=("SOMA_DEFAULT_IMAGE",),
    metavar="IMAGE",
)
"""For a sandbox that runs images to list among its own options."""
EXECUTOR = Option[str](
    "executor",
    str,
    "threads",
    "How attempts are spread over machines.",
    affects_results=False,
    catalog="executors",
)
CONCURRENCY = Option[int](
    "concurrency",
    int,
    1,
    "How many attempts run at once.",
    env=("SOMA_BENCHMARK_CONCURRENCY",),
    minimum=1,
    affects_results=False,
    in_short_help=True,
)
RETRIES = Option[int](
    "retries",
    int,
    2,
    "How often an attempt is retried after an infrastructure failure.",
    minimum=0,
    affects_results=False,
)
RETRY_DELAY = Option[float](
    "retry_delay",
    float,
    5.0,
    "Seconds before the first retry of a call or an attempt; it doubles each time.",
    minimum=0,
    affects_results=False,
)
REDO = Option[tuple[str, ...]](
    "redo",
    str,
    (),
    "Run this task's attempts again. `unknown-usage` stands for all attempts whose token "
    "usage is unknown. Repeatable.",
    multiple=True,
    metavar="ID",
    affects_results=False,
)
REMOVE_IMAGES = Option[bool](
    "remove_images",
    bool,
    False,
    "Remove a task's images after its last attempt.",
    affects_results=False,
)
RECORDED_IMAGES = Option[tuple[str, ...]](
    "recorded_images",
    str,
    (),
    "NAME=ID for each image that the folder's results were made in. The runner sets it.",
    multiple=True,
    affects_results=False,
)
RESUMED_ARMS = Option[tuple[str, ...]](
    "resumed_arms",
    str,
    (),
    "The arms of which the folder already holds results. The runner sets it.",
    multiple=True,
    affects_results=False,
)
RUN_IDLE_MINERS = Option[bool](
    "run_idle_miners",
    bool,
    False,
    "Only warn of a miner that cannot read the form that it is shown. A command that must give "
    "a row for any miner sets it.",
    affects_results=False,
)
DEADLINE = Option[float | None](
    "deadline",
    float,
    None,
    "The `time.time()` at which agents are stopped, and after which nothing is tried again. "
    "A command sets it if its caller will kill it.",
    affects_results=False,
)
DRY_RUN = Option[bool](
    "dry_run",
    bool,
    False,
    "Show what would be run, and start nothing.",
    affects_results=False,
)
ESTIMATE_FROM = Option[Path | None](
    "estimate_from",
    Path,
    None,
    "With --dry-run: an earlier run of this agent and model to estimate the cost from.",
    metavar="DIR",
    affects_results=False,
)
JSON = Option[bool]("json", bool, False, "Print the result as JSON.", affects_results=False)

Group = tuple[Option[Any], ...]

FOR_TASKS: Group = (
    TASKS,
    BENCHMARK,
    INSTANCE_ID,
    SELECT,
    SAMPLE,
    SEED,
    LIMIT,
)
FOR_MINER_MODEL: Group = (MINER_MODEL, MINER_PRICES, MINER_BASE_URL, MINER_API_KEY)
FOR_ARMS: Group = (
    BACKEND,
    MINER,
    MINER_ENV,
    SET,
    BASELINE,
    REPETITIONS,
    COMPRESSOR,
    PROTECT,
    MINER_VIEW,
    ON_MINER_ERROR,
    SERVICES,
    *FOR_MINER_MODEL,
)
FOR_AGENTS: Group = (AGENT_MOUNT, AGENT_ENV, AGENT_SETTINGS, MCP_SERVERS)
FOR_MODEL: Group = (
    MODEL,
    BASE_URL,
    API_KEY,
    KEYLESS,
    API_VERSION,
    HEADER,
    PROVIDER,
    EFFORT,
    EXTRA_BODY,
    CONTEXT_WINDOW,
    CACHE_MARKS,
    PRICES,
    PROVIDER_RETRIES,
    CALL_TIMEOUT,
    PROXY_LISTEN,
)
FOR_BUDGETS: Group = (TIMEOUT, MAX_CALLS, MAX_TOKENS, MAX_ATTEMPT_COST, MAX_COST)
FOR_GRADING: Group = (GRADE_EMPTY, GRADE_TIMEOUT, GRADE_NETWORK, OFFICIAL_VERDICTS)
FOR_RUNNING: Group = (
    OUTPUT_DIR,
    SKIP_UNSUPPORTED,
    SANDBOX,
    AGENT_NETWORK,
    EXECUTOR,
    CONCURRENCY,
    RETRIES,
    RETRY_DELAY,
    REMOVE_IMAGES,
)
ALL: Group = (
    PRESET,
    *FOR_TASKS,
    SHARD,
    *FOR_ARMS,
    *FOR_AGENTS,
    *FOR_MODEL,
    *FOR_BUDGETS,
    GRADE,
    *FOR_GRADING,
    *FOR_RUNNING,
    REDO,
)
