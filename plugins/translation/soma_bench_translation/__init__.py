"""Anthropic Messages to Chat Completions and back, so that an agent can run on any model."""

from soma_bench_translation._choice import is_translated
from soma_bench_translation._options import CARRY_REASONING, EFFORT, SORT_TOOLS, TRANSLATE

__all__ = ["CARRY_REASONING", "EFFORT", "SORT_TOOLS", "TRANSLATE", "is_translated"]
