"""The Copilot backend's options."""

from typing import Any

from soma_bench import Option, options

VERSION = Option[str]("copilot_version", str, "1.0.102", "The exact release of Copilot CLI.")
ARGS = Option[str](
    "copilot_args",
    str,
    "--allow-all --no-ask-user",
    "Copilot's arguments, in place of the default.",
    env=("SOMA_COPILOT_ARGS",),
    metavar="'ARGS'",
)
CONTEXT_LIMIT = Option[int](
    "copilot_context_limit",
    int,
    128_000,
    "The most prompt tokens that Copilot may send. The default is used only if the model's "
    "context window is not known.",
    minimum=1,
)
API = Option[str](
    "copilot_api",
    str,
    "chat",
    "The API that Copilot speaks to the endpoint.",
    choices=("chat", "responses", "anthropic"),
)
OUTPUT_FORMAT = Option[str](
    "copilot_output_format",
    str,
    "json",
    "Copilot's output format. With text, Copilot's own trajectory and agent_steps are not "
    "recorded.",
    env=("SOMA_COPILOT_OUTPUT_FORMAT",),
    choices=("json", "text"),
)
SWE_EXEC_TIMEOUT = Option[int](
    "copilot_swe_exec_timeout",
    int,
    900,
    "Seconds for a command that the agent runs through swe-exec; 0 is no limit.",
    env=("SOMA_COPILOT_SWE_EXEC_TIMEOUT_SECONDS",),
    minimum=0,
)

ALL: options.Group = (
    VERSION,
    ARGS,
    CONTEXT_LIMIT,
    API,
    OUTPUT_FORMAT,
    SWE_EXEC_TIMEOUT,
    options.AGENT_SETTINGS,
    options.MCP_SERVERS,
)

RESERVED_VARIABLES = (
    *("COPILOT_PROVIDER_*", "COPILOT_MODEL", "COPILOT_OFFLINE"),
    *("COPILOT_HOME", "COPILOT_PKG_CACHE_HOME", "SOMA_COPILOT_PROGRAM"),
)
"""They lead Copilot to the proxy and to its empty home."""

RUNNERS_VARIABLES: dict[str, Option[Any]] = {
    "SOMA_COPILOT_AGENT_TIMEOUT_SECONDS": options.TIMEOUT,
    "SOMA_COPILOT_RUN_ID_HEADER_VALUE": options.HEADER,
}
"""Named like ours, but about what the runner does. `run` ignores them, and has these options."""
