"""Finding the logs in a folder, without opening the keys that agents keep beside them."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from attrs import frozen

from soma_bench import UsageError
from soma_bench_lab._sources.agent_logs import codex, formats, openclaw_database

_NAMES = ("*.jsonl", "*.jsonl.*", "session_*.json", openclaw_database.NAME)
_NEVER_ENTERED = (".git", "node_modules")


@frozen
class _Home:
    """The folder in which an agent keeps everything. A variable may give it another name."""

    name: str
    signs: tuple[str, ...]
    log_folders: tuple[str, ...]


_HOMES = (
    _Home(".claude", (".credentials.json", "shell-snapshots"), ("projects",)),
    _Home(".codex", ("auth.json", "installation_id"), codex.LOG_FOLDERS),
    _Home(".copilot", ("session-state",), ("session-state", "history-session-state")),
    _Home(".openclaw", ("openclaw.json",), ("agents",)),
)


def files_in(folder: Path) -> list[Path]:
    """The agents' logs at any depth, each before those that continue it.

    Raises `UsageError` for an agent's home that has none, whose other files nobody should read.
    """
    logs = [path for path in _candidates(folder) if formats.is_log(path)]
    if not logs and (places := _log_folders(folder)):
        raise UsageError(
            f"this agent's home has no log of a session in {' or '.join(places)}.", where=folder
        )
    return sorted(logs, key=lambda path: (formats.place_in_time(path), len(path.parts), path))


def _candidates(top: Path) -> Iterator[Path]:
    for name, folders, file_names in os.walk(top):
        folder = Path(name)
        # The rest of a home has plugins and workspaces, whose files are not this user's sessions.
        places = _log_folders(folder)
        if any(place in folders for place in places):
            folders[:] = [each for each in folders if each in places]
        else:
            folders[:] = [each for each in folders if each not in _NEVER_ENTERED]
        for path in (folder / each for each in file_names if not each.startswith(".")):
            if any(map(path.match, _NAMES)) and path.is_file():
                yield path


def _log_folders(folder: Path) -> list[str]:
    """Where its logs are, if it is an agent's home."""
    return [
        place
        for home in _HOMES
        if folder.name == home.name or any(os.path.lexists(folder / sign) for sign in home.signs)
        for place in home.log_folders
    ]
