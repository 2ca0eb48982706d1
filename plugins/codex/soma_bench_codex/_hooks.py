"""The user's hooks. Codex goes on after one that fails, and neither prints nor logs that."""

from __future__ import annotations

import copy
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from soma_bench_codex._config import Table

# Exit code 2 is how a hook blocks an action.
_LOGGED = """echo began >> {log}
(
{command}
)
code=$?
case $code in 0 | 2) echo worked >> {log} ;; esac
exit $code"""


def command_hooks(config: Mapping[str, Any]) -> Iterator[Table]:
    """Each hook that has a shell line. Codex itself refuses hooks of a wrong shape."""
    events = config.get("hooks")
    for groups in events.values() if isinstance(events, dict) else ():
        for group in _tables(groups):
            for hook in _tables(group.get("hooks")):
                if isinstance(hook.get("command"), str):
                    yield hook


def with_logged_hooks(config: Table, log: str) -> Table:
    """The same settings, but each hook notes in that file that it began, and that it worked."""
    config = copy.deepcopy(config)
    for hook in command_hooks(config):
        hook["command"] = _LOGGED.format(log=shlex.quote(log), command=hook["command"])
    return config


def hook_warnings(log: bytes) -> Iterator[str]:
    """What a reader must know, since an arm whose hook does nothing is a second baseline."""
    runs, worked = log.count(b"began"), log.count(b"worked")
    if not runs:
        yield "None of the agent's hooks ran. Check their events and matchers."
    elif worked < runs:
        yield f"{runs - worked} of {runs} runs of the agent's hooks failed or did not finish."


def _tables(value: object) -> list[Table]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
