"""`--preset`: several flags under one name. A flag beats it, and it beats the variables."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import Any

from attrs import evolve

from soma_bench import options
from soma_bench._model.option import flag_of
from soma_bench._model.settings import Settings
from soma_bench._providers.requests import chooses_host
from soma_bench._proxy.upstream import parse_extra_body
from soma_bench._registry import Registry
from soma_bench._run.arm_identity import as_stored
from soma_bench._stored.record import PresetRecord, read_record


def preset_of(registry: Registry, settings: Settings) -> PresetRecord | None:
    """What the named preset sets, or else what one set in the folder that is being resumed."""
    preset = _named(registry, settings) or _kept_by_folder(settings)
    if preset is None:
        return None
    given = _given_by_flags(settings)
    return evolve(
        preset,
        settings={name: value for name, value in preset.settings.items() if name not in given},
    )


def replaced_variables(
    registry: Registry, settings: Settings, preset: PresetRecord | None
) -> list[str]:
    """Those that are set, and would have given an option another value than the preset does."""
    if preset is None:
        return []
    declared = {option.name: option for option in (*options.ALL, *registry.plugin_options)}
    without_flags = Settings(environment=settings.environment)
    found = []
    for name, value in preset.settings.items():
        variable = without_flags.origin(declared[name]) if name in declared else None
        if variable and settings.environment[variable].strip() != str(value):
            found.append(variable)
    return found


def as_flags(preset: PresetRecord) -> str:
    """What it set, as a user would type it."""
    words = (word for name, value in preset.settings.items() for word in _words(name, value))
    return shlex.join(words)


def _named(registry: Registry, settings: Settings) -> PresetRecord | None:
    name = settings[options.PRESET]
    if name is None:
        return None
    values = {option.name: value for option, value in registry.presets[name].values.items()}
    return PresetRecord(name=name, settings=as_stored(values))


def _kept_by_folder(settings: Settings) -> PresetRecord | None:
    """As it was then, so that a run can be finished after its preset has moved on."""
    folder = settings[options.OUTPUT_DIR]
    record = read_record(folder) if folder else None
    return record.preset if record else None


def _given_by_flags(settings: Settings) -> set[str]:
    given = {name for name, value in settings.values.items() if value is not None}
    if chooses_host(parse_extra_body(settings[options.EXTRA_BODY])):
        given.add(options.PROVIDER.name)
    return given


def _words(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, bool):
        yield flag_of(name if value else f"no_{name}")
        return
    for each in value if isinstance(value, list) else [value]:
        yield from (flag_of(name), str(each))
