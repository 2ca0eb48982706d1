"""What the SOMA network spells in two ways: its flags, and the name of Claude Code."""

from __future__ import annotations

from typing import TypeVar

from soma_bench import Option, Settings, UsageError
from soma_bench_classic._options import CLAUDE_CODE, NEUTRAL

T = TypeVar("T")

_CLAUDE_CODE = "claude_code"


def backend_name(agent: str) -> str:
    """The name that the agent of `--agent-name` is registered under, which folders have too."""
    return CLAUDE_CODE if agent == _CLAUDE_CODE else agent


def agent_name(backend: str) -> str:
    """The backend's name in rows and plans."""
    return _CLAUDE_CODE if backend == CLAUDE_CODE else backend


def as_given(settings: Settings, option: Option[T]) -> Option[T]:
    """The option's neutral spelling if that was given, and else the option itself."""
    neutral = NEUTRAL.get(option)
    if neutral is None or not settings.origin(neutral):
        return option
    if settings.origin(option) == option.flag and settings[option] != settings[neutral]:
        raise UsageError(f"{neutral.flag} and {option.flag} are one flag, and differ. Keep one.")
    return neutral
