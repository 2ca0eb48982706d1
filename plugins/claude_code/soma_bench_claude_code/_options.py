"""The Claude Code backend's options. Their defaults are the SOMA network's."""

from soma_bench import Option, options

VERSION = Option[str]("claude_code_version", str, "2.1.274", "The exact release of Claude Code.")
PERMISSION_MODE = Option[str](
    "claude_code_permission_mode",
    str,
    "bypassPermissions",
    "What Claude Code may do without asking. Whatever it would have to ask for is denied.",
    env=("SOMA_CLAUDE_CODE_PERMISSION_MODE",),
    choices=("bypassPermissions", "acceptEdits", "auto", "default", "dontAsk", "manual", "plan"),
)
MAX_TURNS = Option[int | None](
    "claude_code_max_turns",
    int,
    None,
    "Claude Code fails after this many turns. Only a positive number is a limit.",
    env=("SOMA_CLAUDE_CODE_MAX_TURNS",),
)
DISALLOWED_TOOLS = Option[str | None](
    "claude_code_disallowed_tools",
    str,
    None,
    "The tools to deny, in place of those that the SOMA network denies. An empty list denies none.",
    env=("SOMA_CLAUDE_CODE_DISALLOWED_TOOLS",),
    may_be_empty=True,
    metavar="TOOL,TOOL",
)

ALL: options.Group = (
    VERSION,
    PERMISSION_MODE,
    MAX_TURNS,
    DISALLOWED_TOOLS,
    options.AGENT_SETTINGS,
    options.MCP_SERVERS,
)

RESERVED_VARIABLES = (
    *("ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_*MODEL"),
    *("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"),
    *("CLAUDE_CONFIG_DIR", "CLAUDE_ENV_FILE", "SOMA_CLAUDE_*"),
)
"""They lead Claude Code to the proxy and to its empty home."""
