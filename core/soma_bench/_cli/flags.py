"""Which flags a command has: its own, and those of the components that it uses."""

from __future__ import annotations

from typing import Any

from attrs import frozen

from soma_bench import options
from soma_bench._errors import UsageError
from soma_bench._model.commands import Command
from soma_bench._model.option import Option
from soma_bench._registry import Registry, option_clash

_CORE_HEADINGS = {
    "Tasks": (*options.FOR_TASKS, options.SHARD),
    "Arms": options.FOR_ARMS,
    "Added to the agent": options.FOR_AGENTS,
    "Model": options.FOR_MODEL,
    "Budgets": options.FOR_BUDGETS,
    "Grading": (options.GRADE, *options.FOR_GRADING),
    "Running": (*options.FOR_RUNNING, options.REDO),
}


@frozen
class Flag:
    """An option as one command's `--help` shows it."""

    option: Option[Any]
    heading: str | None
    default: object
    is_in_a_preset: bool


def flags_of(registry: Registry, command: Command) -> dict[str, Flag]:
    """By the option's name. Two options with one name are a `UsageError`."""
    flags: dict[str, Flag] = {}
    owners: dict[str, str] = {}
    presets = registry.presets if options.PRESET in command.options else ()
    in_presets = [option for preset in presets for option in preset.options]

    def add(option: Option[Any], heading: str | None, owner: str) -> None:
        flag = Flag(option, heading, _default(option, registry), option in in_presets)
        first = flags.setdefault(option.name, flag)
        first_owner = owners.setdefault(option.name, owner)
        if first.option != option:
            raise UsageError(option_clash(option, first_owner, owner))

    for option in command.options:
        add(option, _core_heading(option), f"the command {command.name!r}")
    kinds: set[str] = set(command.uses)
    if registry.sources.kind in kinds:
        kinds.add(registry.row_formats.kind)
    if registry.backends.kind in kinds:
        kinds.add(registry.translations.kind)
    for catalog in registry.catalogs.values():
        if catalog.kind not in kinds:
            continue
        for component in catalog:
            for option in component.options:
                heading = f"{catalog.kind.capitalize()} {component.name}"
                add(option, heading, f"the {catalog.kind} {component.name!r}")
    return {name: flag for name, flag in flags.items() if not flag.option.secret}


def _core_heading(option: Option[Any]) -> str | None:
    return next((heading for heading, group in _CORE_HEADINGS.items() if option in group), None)


def _default(option: Option[Any], registry: Registry) -> object:
    """An option that chooses a component leaves its default to the components."""
    for catalog in registry.catalogs.values():
        if catalog.chosen_by is option and catalog.default:
            return catalog.default
    return option.default
