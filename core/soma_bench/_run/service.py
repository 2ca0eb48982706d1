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
from soma_bench._errors import FolderConflict
from soma_bench._model.capabilities import uses_context_window
from soma_bench._model.option import Option
from soma_bench._model.results import Result
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Arm
from soma_bench._proxy.upstream import ANY_HOST, Upstream
from soma_bench._registry import Registry
from soma_bench._run.model_choice import pricing_of
from soma_bench._stored.record import ArmRecord
from soma_bench.recording import read_calls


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


def shares_service(one: ArmRecord, other: ArmRecord) -> bool:
    """Whether two arms call one model, and neither declares an endpoint of its own."""
    is_apart = _declares(one, options.BASE_URL) or _declares(other, options.BASE_URL)
    return one.model == other.model and not (is_apart and one.endpoint_url != other.endpoint_url)


def _declares(record: ArmRecord, option: Option[Any]) -> bool:
    return option.name in (record.under_test or {})


class SharedService:
    """Settles them for each arm of a plan, by the folder's arms that have results."""

    def __init__(
        self,
        registry: Registry,
        settings: Settings,
        in_use: Mapping[str, ArmRecord],
        *,
        offline: bool = False,
    ) -> None:
        self._offline = offline
        self._registry = registry
        self._settings = settings
        self._in_use = in_use
        self._windows: dict[tuple[str, str], int | None] = {}

    def completed(self, arm: Arm, record: ArmRecord) -> ArmRecord:
        """The arm's record, with what the folder has settled for its model."""
        old = self._in_use.get(arm.name)
        if old and _predates_services(old):
            settings = dict(record.settings)
            settings.pop(options.SERVICES.name, None)
            record = evolve(record, settings=settings)
        if not record.model:
            return record
        own_first = sorted(self._in_use, key=lambda name: name != arm.name)
        in_use = (self._in_use[name] for name in own_first)
        alike = [each for each in in_use if shares_service(each, record)]

        def earlier(option: Option[Any]) -> list[ArmRecord]:
            """An arm that declares a value of its own neither gives one to others nor takes one."""
            return [
                each
                for each in alike
                if each is old or not (_declares(each, option) or _declares(record, option))
            ]

        host = next((each.host for each in (record, *earlier(options.PROVIDER)) if each.host), None)
        cache_marks = [*earlier(options.CACHE_MARKS), record][0].cache_marks
        asked = self._settings.replace(**arm.options).origin(options.CACHE_MARKS)
        if asked and cache_marks != record.cache_marks:
            raise FolderConflict(
                f"This folder's results were made with another choice of {asked}.",
                remedy="Leave the flag out to keep that, or choose another --output-dir.",
            )
        window = self._window(arm, earlier(options.CONTEXT_WINDOW))
        return evolve(record, host=host, context_window=window, cache_marks=cache_marks)

    def _window(self, arm: Arm, earlier: Sequence[ArmRecord]) -> int | None:
        """None if the agent has no use for one, or none is known."""
        if not uses_context_window(self._registry.backends[arm.backend]):
            return None
        settings = self._settings.replace(**arm.options)
        if given := settings[options.CONTEXT_WINDOW]:
            return given
        for each in earlier:
            if each.backend == arm.backend:
                return each.context_window
        return None if self._offline else self._look_up(settings)

    def _look_up(self, settings: Settings) -> int | None:
        from soma_bench._proxy.window_lookup import look_up_window

        upstream = Upstream.of(settings)
        assert upstream
        place = (upstream.base_url, upstream.model)
        if place not in self._windows:
            self._windows[place] = look_up_window(upstream, pricing_of(settings, upstream))
        return self._windows[place]


def with_settled_options(arm: Arm, record: ArmRecord) -> Arm:
    """With its window and marks as options, which reach whichever machine runs the arm."""
    settled: dict[str, Any] = {}
    if record.model:
        settled[options.CACHE_MARKS.name] = record.cache_marks
    if record.context_window:
        settled[options.CONTEXT_WINDOW.name] = record.context_window
    if _predates_services(record):
        settled[options.SERVICES.name] = False
    return evolve(arm, options={**arm.options, **settled})


def _predates_services(record: ArmRecord) -> bool:
    """The first release offered none, so its arms go on without them."""
    return bool(record.miner) and options.SERVICES.name not in record.settings
