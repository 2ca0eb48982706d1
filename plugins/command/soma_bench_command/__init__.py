"""A SOMA Bench backend that runs any command as the agent.

A backend of another plugin can run a command in the same way, with `CommandAgent`.
"""

from soma_bench_command._agent import (
    LONGEST_ARGUMENT,
    CommandAgent,
    split_command,
    stdout_was_cut,
)
from soma_bench_command._options import COMMAND, MOUNT

__all__ = [
    "COMMAND",
    "LONGEST_ARGUMENT",
    "MOUNT",
    "CommandAgent",
    "split_command",
    "stdout_was_cut",
]
