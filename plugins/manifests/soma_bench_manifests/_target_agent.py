"""A manifest's command target, as the command plugin's agent."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from soma_bench import Mount, Settings, UsageError
from soma_bench.agent_inputs import content_sha256
from soma_bench_command import COMMAND, MOUNT, CommandAgent, split_command
from soma_bench_manifests._options import REVISION

BACKEND = "target"

_COMMAND_ORIGIN = "`command`"
_MOUNT_ORIGIN = "`mounts`"


def agent_of(settings: Settings, *, on_host: bool = False) -> CommandAgent:
    """The agent of one target's arm. It is refused if it would be shown a key."""
    if settings[REVISION] is None:
        raise UsageError("Only `soma-bench compare` runs targets. Use --backend command.")
    agent = CommandAgent(
        split_command(settings[COMMAND]),
        tuple(Mount.parse(text, _MOUNT_ORIGIN) for text in settings[MOUNT]),
        command_origin=_COMMAND_ORIGIN,
        mount_origin=_MOUNT_ORIGIN,
        # The preflight has looked for it. A wrapper that ends on a missing program of its own may
        # have spent money out of our sight, and has failed like any other.
        program_was_found=on_host,
    )
    agent.refuse_secrets(settings)
    return agent


def describe(settings: Settings) -> dict[str, Any]:
    """What must stay the same for a run to resume. Stored runs hold it in this very form."""
    agent = agent_of(settings)
    paths = [*scripts_in(agent.argv), *map(Path, settings[MOUNT])]
    hashes = {str(path): content_sha256(path) for path in paths}
    return {"version": settings[REVISION], "command": list(agent.argv), "files": hashes}


def scripts_in(command: Sequence[str]) -> list[Path]:
    """The text files that a command names by absolute path: its wrapper, not its interpreter."""
    return [path for path in map(Path, command) if _is_script(path)]


def _is_script(path: Path) -> bool:
    try:
        if not (path.is_absolute() and path.is_file()):
            return False
        with path.open("rb") as file:
            return b"\0" not in file.read(1024)
    except OSError:  # an argument may be any text, such as one too long for a file's name
        return False
