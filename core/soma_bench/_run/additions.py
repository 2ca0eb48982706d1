"""Giving any agent the user's mounts and variables, and recording them with its arm."""

from __future__ import annotations

import contextlib
import fnmatch
import json
import os
import posixpath
import shlex
from collections.abc import Iterator, Sequence

from attrs import asdict, evolve

from soma_bench import options
from soma_bench._errors import InfrastructureError, UsageError
from soma_bench._model.additions import Additions
from soma_bench._model.capabilities import reserved_variables
from soma_bench._model.findings import Failure
from soma_bench._model.protocols import Backend
from soma_bench._model.sandbox import Mount, Sandbox
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Task
from soma_bench._model.work import Ending
from soma_bench._run.draft import Draft
from soma_bench.agent_inputs import content_sha256, read_additions
from soma_bench.redaction import fingerprint


def describe_additions(backend: Backend, settings: Settings) -> dict[str, dict[str, str]]:
    """For `ArmRecord.additions`. One that could have no effect is refused."""
    additions = read_additions(settings)
    _check_variables(additions, backend)
    hashes = {options.AGENT_MOUNT.name: _mount_hashes(additions.mounts)}
    for option, given in (
        (options.AGENT_ENV, additions.variables),
        (options.AGENT_SETTINGS, additions.settings),
        (options.MCP_SERVERS, additions.mcp_servers),
    ):
        if given and option not in (options.AGENT_ENV, *backend.options):
            raise UsageError(
                f"{option.flag} would have no effect, since the {backend.name} backend cannot "
                "hand that to its agent. Remove it, or choose another backend."
            )
        hashes[option.name] = {
            name: fingerprint(name, json.dumps(value, sort_keys=True))
            for name, value in given.items()
        }
    return {name: each for name, each in hashes.items() if each}


def _mount_hashes(mounts: Sequence[Mount]) -> dict[str, str]:
    hashes = {}
    for mount in mounts:
        if mount.target in hashes:
            raise UsageError(f"{options.AGENT_MOUNT.flag} has two mounts at {mount.target}.")
        hashes[mount.target] = content_sha256(mount.source) + ("+x" if is_program(mount) else "")
    return hashes


def is_program(mount: Mount) -> bool:
    """An executable file that is mounted into a folder called `bin` goes on the agent's PATH."""
    is_in_bin = posixpath.basename(posixpath.dirname(mount.target)) == "bin"
    return is_in_bin and mount.source.is_file() and os.access(mount.source, os.X_OK)


@contextlib.contextmanager
def applied(additions: Additions, sandbox: Sandbox, task: Task) -> Iterator[tuple[Additions, Task]]:
    """The additions and the task as an agent in this sandbox gets them. The tests get neither.

    The sandbox was started with the mounts. Programs go into the task's activation, and variables
    into every command, so they also reach an agent whose own loop runs somewhere else.
    """
    additions = evolve(additions, places=_places(additions, sandbox)).in_place()
    folder = f"{sandbox.scratch}/added/bin"
    if programs := list(filter(is_program, additions.mounts)):
        for mount in programs:
            _link(sandbox, mount, folder)
        lines = f'{task.environment.activation}\nexport PATH={shlex.quote(folder)}:"$PATH"'
        task = evolve(task, environment=evolve(task.environment, activation=lines))
    tasks_own = sandbox.task_variables
    sandbox.task_variables = {**tasks_own, **additions.variables}
    try:
        yield additions, task
    finally:
        sandbox.task_variables = tasks_own


def record_additions(draft: Draft, ending: Ending, additions: Additions) -> None:
    """Note in the row where the agent went on without something that its arm adds."""
    if runs := ending.hook_runs:
        draft.note(hook_runs=asdict(runs))
        if runs.failed:
            draft.warn([f"{runs.failed} run(s) of the agent's hooks failed. See its trajectory."])
    missing = [name for name in ending.failed_servers if name in additions.mcp_servers]
    if missing and not draft.has_failed_by("infrastructure"):
        message = f"The agent could not connect to the MCP server {', '.join(missing)}."
        draft.fail(Failure("infrastructure", "run", message))


def _check_variables(additions: Additions, backend: Backend) -> None:
    for name in additions.variables:
        origin = f"{options.AGENT_ENV.flag} {name}"
        if name == "PATH":
            raise UsageError(
                f"{origin} would hide the task's own tools. To add a program, mount it into a "
                "folder called bin, such as /usr/local/bin."
            )
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in reserved_variables(backend)):
            raise UsageError(f"{origin}: the {backend.name} backend decides this one. Remove it.")


def _places(additions: Additions, sandbox: Sandbox) -> dict[str, str]:
    """Links, since a path of the user's may hold spaces, and a hook is a line for a shell."""
    return {
        mount.target: _link(sandbox, mount, f"{sandbox.scratch}/added/{number}")
        for number, mount in enumerate(additions.mounts)
        if sandbox.path(mount.target) != mount.target
    }


def _link(sandbox: Sandbox, mount: Mount, folder: str) -> str:
    link = f"{folder}/{posixpath.basename(mount.target)}"
    script = 'mkdir -p "$1" && ln -sfn "$2" "$3"'
    done = sandbox.run(["sh", "-c", script, "sh", folder, sandbox.path(mount.target), link])
    if done.exit_code != 0:
        raise InfrastructureError(f"Could not give the agent {mount.target}: {done.complaint()}")
    return link
