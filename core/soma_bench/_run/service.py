"""What all arms of a folder must get alike: the model's host, its window, and cache marks.

Each is settled once and kept with the arms in `run.json`, so that an arm added later has it too.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve

from soma_bench import options
from soma_bench._model.errors import FolderConflict
from soma_bench._model.registry import Registry
from soma_bench._model.results import Result
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Arm
from soma_bench._proxy.upstream import ANY_HOST, Upstream
from soma_bench._run.identity import pricing_of
from soma_bench.recording import read_calls

Arms = Mapping[str, Mapping[str, Any]]
"""Entries of `run.json`, by the arm's name."""


def host_that_served(folder: Path, results: Sequence[Result]) -> str | None:
    """The commonest in these rows' recordings. The first release pinned none."""
    folders = (folder / result.attempt_dir for result in results if result.attempt_dir)
    named = (call.provider.get("provider") for each in folders for call in read_calls(each))
    counts = Counter(host for host in named if isinstance(host, str))
    return counts.most_common(1)[0][0] if counts else None


def hosts_differ(one: str | None, other: str | None) -> bool:
    """A router takes `deepinfra/turbo` for a host that its replies call `DeepInfra`."""

    def plain(host: str) -> str:
        return re.sub(r"\W", "", host.partition("/")[0].lower())

    if not one or not other or ANY_HOST in (one, other):
        return False
    return plain(one) != plain(other)


class SharedService:
    def __init__(self, registry: Registry, settings: Settings, in_use: Arms) -> None:
        self._registry = registry
        self._settings = settings
        self._in_use = in_use
        self._windows: dict[tuple[str, str], int | None] = {}

    def completed(self, arm: Arm, entry: Mapping[str, Any]) -> dict[str, Any]:
        """The arm's entry for `run.json`, with what the folder has settled for its model."""
        if not entry["model"]:
            return dict(entry)
        own_first = (self._in_use.get(arm.name, {}), *self._in_use.values())
        earlier = [each for each in own_first if each.get("model") == entry["model"]]
        hosts = (each["host"] for each in (entry, *earlier))
        settled = {
            "host": next(filter(None, hosts), None),
            "context_window": self._window(arm, earlier),
        }
        if earlier:
            # The first release added no marks, and so recorded nothing.
            settled["cache_marks"] = earlier[0].get("cache_marks", False)
            asked = self._settings.replace(**arm.options).origin(options.CACHE_MARKS)
            if asked and settled["cache_marks"] != entry["cache_marks"]:
                raise FolderConflict(
                    f"This folder's results were made with another choice of {asked}. Leave the "
                    "flag out to keep that, or choose another --output-dir."
                )
        return {**entry, **settled}

    def _window(self, arm: Arm, earlier: Sequence[Mapping[str, Any]]) -> int | None:
        """None if the agent has no use for one, or none is known."""
        if not getattr(self._registry.backends[arm.backend], "uses_context_window", False):
            return None
        settings = self._settings.replace(**arm.options)
        if given := settings[options.CONTEXT_WINDOW]:
            return given
        for each in earlier:
            if each["backend"] == arm.backend:
                window: int | None = each.get("context_window")
                return window
        return self._look_up(settings)

    def _look_up(self, settings: Settings) -> int | None:
        from soma_bench._proxy.window_lookup import look_up_window

        upstream = Upstream.of(settings)
        assert upstream
        place = (upstream.base_url, upstream.model)
        if place not in self._windows:
            self._windows[place] = look_up_window(upstream, pricing_of(settings, upstream))
        return self._windows[place]


def told(arm: Arm, entry: Mapping[str, Any]) -> Arm:
    """With its window and marks as options, which reach whichever machine runs the arm."""
    settled = (options.CONTEXT_WINDOW.name, options.CACHE_MARKS.name)
    values = {name: entry[name] for name in settled if entry.get(name) is not None}
    return evolve(arm, options={**arm.options, **values})
