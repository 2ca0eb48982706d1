"""The OpenClaw backend's options."""

from pathlib import Path

from soma_bench import Option, Role, options

VERSION = Option[str]("openclaw_version", str, "2026.9.6", "The exact release of OpenClaw.")
COMMAND = Option[str](
    "openclaw_command",
    str,
    "",
    "Arguments of `openclaw agent`: --timeout, --thinking, --verbose.",
    env=("SOMA_OPENCLAW_AGENT_ARGS", "SOMA_OPENCLAW_COMMAND"),
    metavar="'ARGS'",
)
CONTEXT_WINDOW = Option[int](
    "openclaw_context_window",
    int,
    128_000,
    "The context window that OpenClaw is told of, in tokens. The default is used only if the "
    "real one is not known.",
    minimum=16_000,
)
MAX_OUTPUT = Option[int](
    "openclaw_max_output", int, 8192, "Tokens that the model may write in one reply.", minimum=1
)
GATEWAY_IMAGE = Option[str | None](
    "openclaw_gateway_image",
    str,
    None,
    "The image that the gateway and the plugin run in. Default: the first task's.",
    env=("SOMA_OPENCLAW_GATEWAY_IMAGE", "SOMA_OPENCLAW_CONTAINER_IMAGE"),
    metavar="IMAGE",
    affects_results=False,
)
# The next two affect results through the plugin's hash, which the backend's description holds.
PLUGIN_PATH = Option[Path | None](
    "openclaw_plugin_path",
    Path,
    None,
    "A context-engine plugin's folder. It runs before every model call.",
    env=("SOMA_OPENCLAW_PLUGIN_PATH", "COMPACT_BENCH_PLUGIN_TEMPLATE_PATH"),
    affects_results=False,
    role=Role.COMPRESSION,
)
DISABLE_PLUGIN = Option[bool](
    "openclaw_disable_plugin",
    bool,
    False,
    "Run without the plugin, even if a variable names one.",
    affects_results=False,
    role=Role.COMPRESSION,
)
REINSTALL_PLUGIN = Option[bool](
    "openclaw_plugin_reinstall_on_run_start",
    bool,
    False,
    "Install the plugin's requirements afresh, once for the run.",
    env=("SOMA_OPENCLAW_PLUGIN_REINSTALL_ON_RUN_START",),
    affects_results=False,
    role=Role.COMPRESSION,
)
PLUGIN_TIMEOUT = Option[float](
    "openclaw_plugin_timeout",
    float,
    120.0,
    "Seconds that the plugin may take before one model call.",
    minimum=0.1,
    role=Role.COMPRESSION,
)
PLUGIN_ENABLED = Option[bool | None](
    "openclaw_plugin_enabled",
    bool,
    None,
    "Insist on a context-engine plugin, or with --no- run without one. --openclaw-plugin-path "
    "wins over the variable.",
    env=("SOMA_OPENCLAW_PLUGIN_ENABLED",),
    affects_results=False,
    role=Role.COMPRESSION,
)

ALL: options.Group = (
    VERSION,
    COMMAND,
    CONTEXT_WINDOW,
    MAX_OUTPUT,
    GATEWAY_IMAGE,
    PLUGIN_PATH,
    DISABLE_PLUGIN,
    PLUGIN_ENABLED,
    REINSTALL_PLUGIN,
    PLUGIN_TIMEOUT,
    options.AGENT_SETTINGS,
    options.MCP_SERVERS,
)
