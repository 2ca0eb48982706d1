"""Which variables travel from the driver, and which stay a node's own.

Whatever an agent or a miner is given is the driver's to decide, so that every node runs the same
arm. A node keeps the rest, such as where its Docker engine and its cache are.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from soma_bench import Arm, DescribesMiners, Option, Registry, Settings
from soma_bench.host import CACHE_VARIABLE
from soma_bench.redaction import passed_values


def drivers_variables(
    registry: Registry, settings: Settings, arms: Sequence[Arm], declared: Sequence[Option[Any]]
) -> frozenset[str]:
    """The names that the driver decides, whether they are set there or not."""
    names = {name for option in declared for name in option.env}
    for arm in arms:
        names |= _passed_by_name(declared, settings.replace(**arm.options))
    names |= _read_by_miners(registry, settings, arms)
    return frozenset(names - {CACHE_VARIABLE})


def with_nodes_variables(
    registry: Registry,
    settings: Settings,
    arms: Sequence[Arm],
    drivers: Collection[str],
    nodes_own: Mapping[str, str],
) -> Settings:
    """The driver's settings, with those of a node's variables that no agent or miner is given."""
    own = {name: text for name, text in nodes_own.items() if name not in drivers}
    # A compressor names only variables that are set, so the driver cannot know of these.
    with_all = Settings(settings.values, {**own, **settings.environment})
    for name in _read_by_miners(registry, with_all, arms) - {CACHE_VARIABLE}:
        own.pop(name, None)
    return Settings(settings.values, {**own, **settings.environment})


def _passed_by_name(declared: Iterable[Option[Any]], settings: Settings) -> set[str]:
    """Each bare `NAME` among the options' values. `NAME=VALUE` needs no variable."""
    names: set[str] = set()
    for option in declared:
        if option.passes_secrets:
            names |= passed_values(option, settings).keys() & set(settings[option])
    return names


def _read_by_miners(registry: Registry, settings: Settings, arms: Iterable[Arm]) -> set[str]:
    names: set[str] = set()
    for arm in arms:
        if arm.miner is None:
            continue
        arms_settings = settings.replace(**arm.options)
        compressor = registry.compressor_of(arm.miner, arms_settings)
        if isinstance(compressor, DescribesMiners):
            names.update(compressor.describe(arm.miner, arms_settings).variables)
    return names
