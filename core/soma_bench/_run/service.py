"""What all arms of a folder must get alike from a model: its host, and the window told to agents.

Both are found once and kept with each arm in `run.json`, so that an arm added later has them too.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve

from soma_bench import options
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


def host_for(name: str, arm: Mapping[str, Any], in_use: Arms) -> str | None:
    """The user's choice, else the arm's earlier host, else that of its model's other arms."""
    candidates = [arm, in_use.get(name, {}), *in_use.values()]
    hosts = (each.get("host") for each in candidates if each.get("model") == arm["model"])
    return next(filter(None, hosts), None)


def hosts_differ(one: str | None, other: str | None) -> bool:
    """A router takes `deepinfra/turbo` for a host that its replies call `DeepInfra`."""

    def plain(host: str) -> str:
        return re.sub(r"\W", "", host.partition("/")[0].lower())

    if not one or not other or ANY_HOST in (one, other):
        return False
    return plain(one) != plain(other)


class Windows:
    def __init__(self, registry: Registry, settings: Settings, in_use: Arms) -> None:
        self._registry = registry
        self._settings = settings
        self._in_use = in_use
        self._found: dict[tuple[str, str], int | None] = {}

    def of(self, arm: Arm, model: str | None) -> int | None:
        """None if the agent has no use for one, or none is known."""
        settings = self._settings.replace(**arm.options)
        if not model or not getattr(
            self._registry.backends[arm.backend], "uses_context_window", False
        ):
            return None
        if given := settings[options.CONTEXT_WINDOW]:
            return given
        for earlier in (self._in_use.get(arm.name, {}), *self._in_use.values()):
            if (earlier.get("backend"), earlier.get("model")) == (arm.backend, model):
                window: int | None = earlier.get("context_window")
                return window
        return self._look_up(settings)

    def _look_up(self, settings: Settings) -> int | None:
        from soma_bench._proxy.window import look_up_window

        upstream = Upstream.of(settings)
        assert upstream
        place = (upstream.base_url, upstream.model)
        if place not in self._found:
            self._found[place] = look_up_window(upstream, pricing_of(settings, upstream))
        return self._found[place]


def with_window(arm: Arm, window: int | None) -> Arm:
    if window is None:
        return arm
    return evolve(arm, options={**arm.options, options.CONTEXT_WINDOW.name: window})
