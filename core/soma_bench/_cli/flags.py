"""Which flags a command has: its own, and those of the components that it uses."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from attrs import frozen

from soma_bench import options
from soma_bench._catalog import Catalog
from soma_bench._errors import UsageError
from soma_bench._model.commands import Command
from soma_bench._model.option import Option
from soma_bench._registry import Registry, option_clash

_CORE_HEADINGS = {
    "Tasks": (*options.FOR_TASKS, options.SHARD),
    "Agent and miners": (*options.FOR_ARMS, options.PRESET),
    "Added to the agent": options.FOR_AGENTS,
    "Model": options.FOR_MODEL,
    "Budgets": options.FOR_BUDGETS,
    "Grading": (options.GRADE, *options.FOR_GRADING),
    "Running": (
        *options.FOR_RUNNING,
        options.REDO,
        options.DRY_RUN,
        options.ESTIMATE_FROM,
        options.JSON,
    ),
}
HEADINGS = ("Arguments", "Options", *_CORE_HEADINGS)
"""In the order of a help page. Each component's own heading follows them."""


@frozen
class Flag:
    """An option as one command offers it."""

    option: Option[Any]
    heading: str
    default: object
    is_in_a_preset: bool
    is_main: bool
    """The short help shows it."""
    components: Mapping[str, str]
    """If it takes a registered name: the heading of each component's flags, by that name."""

    @property
    def names(self) -> list[str]:
        """A switch has a `--no-` form unless leaving it out says just that."""
        option = self.option
        if option.kind is not bool:
            return [option.short, option.flag] if option.short else [option.flag]
        if option.default is not False or option.env or self.is_in_a_preset:
            return [option.flag, f"--no-{option.flag.removeprefix('--')}"]
        return [option.flag]

    @property
    def values(self) -> list[str]:
        """The words that it is known to take."""
        return [*self.option.choices, *self.components]

    @property
    def takes_files(self) -> bool:
        """Whether a file may stand in place of one of `values`."""
        return self.option.catalog == "miners"


def flags_of(registry: Registry, command: Command) -> dict[str, Flag]:
    """By the option's name. Two options with one name are a `UsageError`."""
    flags = flags_and_secrets_of(registry, command)
    return {flag.option.name: flag for flag in flags if not flag.option.secret}


def flags_and_secrets_of(registry: Registry, command: Command) -> list[Flag]:
    """Also the options that only a variable can set."""
    flags: dict[str, Flag] = {}
    owners: dict[str, str] = {}
    presets = registry.presets if options.PRESET in command.options else ()
    in_presets = [option for preset in presets for option in preset.options]
    shared = {o.name: o for o in (*options.ALL, options.ESTIMATE_FROM, *registry.plugin_options)}
    for option, heading, owner in _declared(registry, command):
        is_main = option.in_short_help
        if is_main is None:
            is_main = option.positional or option.required or shared.get(option.name) is not option
        default, components = _default(option, registry), _components(option, registry)
        flag = Flag(option, heading, default, option in in_presets, is_main, components)
        first = flags.setdefault(option.name, flag)
        first_owner = owners.setdefault(option.name, owner)
        if first.option != option:
            raise UsageError(option_clash(option, first_owner, owner))
    return [flag for flag in flags.values() if flag.option.env or not flag.option.secret]


def _declared(registry: Registry, command: Command) -> Iterator[tuple[Option[Any], str, str]]:
    """Each option with its heading and its owner."""
    for option in command.options:
        yield option, _own_heading(option), f"the command {command.name!r}"
    kinds: set[str] = set(command.uses)
    if registry.sources.kind in kinds:
        kinds.add(registry.row_formats.kind)
    if registry.backends.kind in kinds:
        kinds.add(registry.translations.kind)
    for catalog in registry.catalogs.values():
        for component in catalog if catalog.kind in kinds else ():
            owner = f"the {catalog.kind} {component.name!r}"
            for option in component.options:
                yield option, _heading(catalog, component.name), owner


def _own_heading(option: Option[Any]) -> str:
    if option.positional:
        return "Arguments"
    return next((name for name, group in _CORE_HEADINGS.items() if option in group), "Options")


def _heading(catalog: Catalog[Any], name: str) -> str:
    return f"{catalog.kind.capitalize()} {name}"


def _components(option: Option[Any], registry: Registry) -> dict[str, str]:
    if option.catalog is None:
        return {}
    catalog = registry.catalogs[option.catalog]
    return {each.name: _heading(catalog, each.name) for each in catalog}


def _default(option: Option[Any], registry: Registry) -> object:
    """An option that chooses a component leaves its default to the components."""
    for catalog in registry.catalogs.values():
        if catalog.chosen_by is option and catalog.default:
            return catalog.default
    return option.default
