"""The Claude Code backend for SOMA Bench.

A row's `exit_code`, its error and the file at `trajectory_path` are in the SOMA network's forms.
"""

from soma_bench_claude_code._options import PERMISSION_MODE, VERSION

BACKEND = "claude-code"
"""The name that it is registered under."""

__all__ = ["BACKEND", "PERMISSION_MODE", "VERSION"]
