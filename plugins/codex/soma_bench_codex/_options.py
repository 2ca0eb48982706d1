"""The Codex backend's options."""

from soma_bench import Option, options

VERSION = Option[str]("codex_version", str, "0.177.3", "The exact release of the Codex CLI.")

ALL = (VERSION, options.AGENT_SETTINGS, options.MCP_SERVERS)
