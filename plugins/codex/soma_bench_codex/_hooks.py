"""The user's hooks. Codex goes on after one that fails, and neither prints nor logs that."""

from __future__ import annotations

import copy
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from soma_bench import HookRuns
from soma_bench_codex._config import Table

# Exit code 2 is how a hook blocks an action. One that Codex cuts short has only begun.
_LOGGED = """echo began >> {log}
(
{command}
) 2> {log}.$$
code=$?
case $code in
0 | 2) echo worked >> {log} ;;
*) echo "exit code $code: $(tail -c 400 {log}.$$ | tr '\\n' ' ')" >> {log} ;;
esac
cat {log}.$$ >&2
rm -f {log}.$$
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
    """The same settings, but each hook notes in that file that it began, and how it ended."""
    config = copy.deepcopy(config)
    for hook in command_hooks(config):
        hook["command"] = _LOGGED.format(log=shlex.quote(log), command=hook["command"])
    return config


def read_log(log: bytes) -> tuple[HookRuns, list[str]]:
    """How the hooks ran, and what each that failed said."""
    lines = log.decode(errors="replace").splitlines()
    worked = lines.count("worked")
    errors = [line.strip() for line in lines if line.startswith("exit code")]
    return HookRuns(worked=worked, failed=lines.count("began") - worked), errors


def _tables(value: object) -> list[Table]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
