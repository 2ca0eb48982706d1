"""Trying an arm's additions in a sandbox before any arm spends.

Agents go on without a hook or a server that cannot start, and the arm would be a second baseline.
"""

from __future__ import annotations

import contextlib
import json
import posixpath
import re
import shlex
import threading
from collections.abc import Iterator, Mapping
from typing import Any

from soma_bench._errors import InfrastructureError, UsageError
from soma_bench._model.additions import Additions
from soma_bench._model.capabilities import RunsHooks
from soma_bench._model.protocols import Backend
from soma_bench._model.sandbox import Sandbox, SandboxSpec, activated
from soma_bench._model.stop import Stop
from soma_bench._model.tasks import Arm, Task
from soma_bench._run.additions import applied, is_program
from soma_bench._run.attempt_sandboxes import AttemptSandboxes
from soma_bench._run.machine import Machine
from soma_bench._run.networks import agents_network
from soma_bench.agent_inputs import read_additions
from soma_bench.redaction import Redactor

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
_GREETING_ID = "soma-bench-greeting"
_GREETING = {
    "jsonrpc": "2.0",
    "id": _GREETING_ID,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "soma-bench", "version": "1"},
    },
}


def check_programs(machine: Machine, arm: Arm, task: Task) -> None:
    """Raise `UsageError` if what the additions need cannot start in this task's sandbox."""
    context = machine.context_of(arm)
    backend, additions = context.registry.backends[arm.backend], read_additions(context.settings)
    if not any(_commands(backend, additions)):
        return
    network = agents_network(task, context.settings)
    spec = SandboxSpec(environment=task.environment, mounts=additions.mounts, network=network)
    # An attempt meets a fault of the sandbox again, and reports it.
    with contextlib.suppress(InfrastructureError), AttemptSandboxes(machine, arm) as sandboxes:
        sandbox = sandboxes.start(spec)
        with applied(additions, sandbox, task) as (additions, task):
            for fault in _faults(backend, additions, sandbox, task):
                raise UsageError(
                    Redactor.of(context.registry, context.settings).text(
                        f"in the sandbox of {task.instance_id}, {fault}."
                    ),
                    where=arm.origin or f"arm {arm.name}",
                    remedy="Mount what the agent's hooks, servers and programs need.",
                )


def _faults(backend: Backend, additions: Additions, sandbox: Sandbox, task: Task) -> Iterator[str]:
    for script, word in dict.fromkeys(_questions(backend, additions)):
        # The answer follows a NUL, since the task's activation may print too.
        argv = ["bash", "-c", rf"printf '\0'; {script}", "bash", word]
        done = sandbox.run(activated(task.environment, argv), timeout=_SECONDS)
        if fault := done.stdout.decode(errors="replace").partition("\0")[2].strip():
            yield fault
    for name, server in additions.mcp_servers.items():
        is_plain = "command" in server and "${" not in json.dumps(server)  # agents expand those
        if is_plain and (complaint := _greet(server, sandbox, task)):
            yield f"the MCP server {name} did not answer ({complaint})"


def _greet(server: Mapping[str, Any], sandbox: Sandbox, task: Task) -> str | None:
    """Open a session as an agent would. Returns how the server ended, if it gave no answer."""
    answered, over, printed = Stop(), threading.Event(), bytearray()

    def stdin() -> Iterator[bytes]:
        yield json.dumps(_GREETING).encode() + b"\n"
        over.wait()  # a server may end with its input, before it has answered

    def stdout(chunk: bytes) -> None:
        printed[:] = printed[-len(_GREETING_ID) :] + chunk
        if _GREETING_ID.encode() in printed:
            answered.set()

    try:
        done = sandbox.run(
            activated(task.environment, _argv_of(server)),
            env=server.get("env"),
            cwd=str(server.get("cwd") or sandbox.workdir),
            stdin=stdin(),
            stdout=stdout,
            timeout=_SECONDS,
            stop=answered,
        )
    finally:
        over.set()
    if answered.is_set():
        return None
    return f"waited {_SECONDS} s" if done.timed_out else done.complaint()


def _questions(backend: Backend, additions: Additions) -> Iterator[tuple[str, str]]:
    """Each is a script that prints a fault, and its argument."""
    for program, *arguments in _commands(backend, additions):
        if _PLAIN_PROGRAM.fullmatch(program):
            yield _FINDS_PROGRAM, program
        for script in filter(_SCRIPT.fullmatch, arguments[:1]):
            yield _FINDS_FILE, script


def _commands(backend: Backend, additions: Additions) -> Iterator[list[str]]:
    for mount in filter(is_program, additions.mounts):
        yield [posixpath.basename(mount.target)]
    yield from (_argv_of(each) for each in additions.mcp_servers.values() if "command" in each)
    if isinstance(backend, RunsHooks):
        for line in backend.hook_commands(additions):
            with contextlib.suppress(ValueError):  # only a shell can read it
                yield shlex.split(line) or [""]


def _argv_of(server: Mapping[str, Any]) -> list[str]:
    return [server["command"], *server.get("args", ())]
