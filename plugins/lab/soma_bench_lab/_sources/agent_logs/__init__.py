"""Conversations from the logs that Claude Code, Codex, Copilot CLI and OpenClaw keep themselves."""

from soma_bench_lab._sources.agent_logs.folders import files_in
from soma_bench_lab._sources.agent_logs.formats import is_log, read

__all__ = ["files_in", "is_log", "read"]
