"""Registers the `command` backend."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from soma_bench import Agent, Backend, Context, Sandboxes, Settings, hookimpl
from soma_bench.agent_inputs import content_sha256
from soma_bench_command._agent import CommandAgent
from soma_bench_command._options import COMMAND, ENV, MOUNT


class CommandBackend:
    """Runs `--command`. It installs nothing: the program is in the image, or is mounted."""

    name = "command"
    summary = "Any program as the agent, with the prompt as its last argument."
    options = (COMMAND, MOUNT, ENV)
    needs_model = False

    def describe(self, settings: Settings) -> Mapping[str, Any]:
        agent = CommandAgent.of(settings)
        hashes = {mount.target: content_sha256(mount.source) for mount in agent.mounts}
        return {"version": None, "command": list(agent.argv), "mounts": hashes}

    def open(self, context: Context, sandboxes: Sandboxes) -> AbstractContextManager[Agent]:
        return nullcontext(CommandAgent.of(context.settings))


@hookimpl
def soma_bench_backends() -> Iterable[Backend]:
    """Offer the backend."""
    return [CommandBackend()]
