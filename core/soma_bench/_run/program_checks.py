"""Trying an arm's additions in a sandbox before any arm spends.

Agents go on without a hook or a server that cannot start, and the arm would be a second baseline.
"""

from __future__ import annotations

import contextlib
import posixpath
import re
import shlex
from collections.abc import Iterator

from soma_bench._errors import InfrastructureError, UsageError
from soma_bench._model.additions import Additions
from soma_bench._model.capabilities import RunsHooks
from soma_bench._model.protocols import Backend
from soma_bench._model.sandbox import SandboxSpec, activated
from soma_bench._model.tasks import Arm, Task
from soma_bench._run.additions import applied, is_program
from soma_bench._run.attempt_sandboxes import AttemptSandboxes
from soma_bench._run.machine import Machine
from soma_bench.agent_inputs import read_additions

_SECONDS = 120
# What a shell would expand, and what lies in the repository, is left to the attempt.
_PLAIN_PROGRAM = re.compile(r"[\w.+-]+|/[^$`;|&<>*?]+")
_SCRIPT = re.compile(r"/[^$`*?]+\.(py|[cm]?js|ts|sh|rb|pl)")
_FINDS_PROGRAM = """found=$(command -v "$1") || { echo "there is no program $1"; exit; }
case $found in /*) ;; *) exit ;; esac
[ -x "$found" ] || { echo "$1 is not executable"; exit; }
[ "$(head -c 2 "$found")" = '#!' ] || exit
set -- "$1" $(head -n 1 "$found" | cut -c 3-)
case $2 in */env) needed=$3 ;; *) needed=$2 ;; esac
case $needed in -*) exit ;; esac
command -v "$needed" >/dev/null || printf '%s needs %q, which is not there' "$1" "$needed"
"""
_FINDS_FILE = '[ -f "$1" ] || echo "there is no file $1"'


def check_programs(machine: Machine, arm: Arm, task: Task) -> None:
    """Raise `UsageError` if this task's sandbox lacks a program that the additions need."""
    context = machine.context_of(arm)
    additions = read_additions(context.settings)
    questions = dict.fromkeys(_questions(context.registry.backends[arm.backend], additions))
    if not questions:
        return
    # An attempt meets a fault of the sandbox again, and reports it.
    with contextlib.suppress(InfrastructureError), AttemptSandboxes(machine, arm) as sandboxes:
        sandbox = sandboxes.start(
            SandboxSpec(environment=task.environment, mounts=additions.mounts)
        )
        with applied(additions, sandbox, task) as (additions, task):
            for script, word in questions:
                argv = ["bash", "-c", script, "bash", additions.located(word)]
                done = sandbox.run(activated(task.environment, argv), timeout=_SECONDS)
                if fault := done.stdout.decode(errors="replace").partition("\0")[2].strip():
                    raise UsageError(
                        f"in the sandbox of {task.instance_id}, {fault}.",
                        where=arm.origin or f"arm {arm.name}",
                        remedy="Mount what the agent's hooks, servers and programs need.",
                    )


def _questions(backend: Backend, additions: Additions) -> Iterator[tuple[str, str]]:
    """Each script prints a fault after a NUL, since the task's activation may print too."""
    for program, *arguments in _commands(backend, additions):
        if _PLAIN_PROGRAM.fullmatch(program):
            yield rf"printf '\0'; {_FINDS_PROGRAM}", program
        for script in filter(_SCRIPT.fullmatch, arguments[:1]):
            yield rf"printf '\0'; {_FINDS_FILE}", script


def _commands(backend: Backend, additions: Additions) -> Iterator[list[str]]:
    for mount in filter(is_program, additions.mounts):
        yield [posixpath.basename(mount.target)]
    for server in additions.mcp_servers.values():
        if "command" in server:
            yield [server["command"], *map(str, server.get("args", ()))]
    if isinstance(backend, RunsHooks):
        for line in backend.hook_commands(additions):
            with contextlib.suppress(ValueError):  # only a shell can read it
                yield shlex.split(line) or [""]
