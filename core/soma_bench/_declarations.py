"""Checking what a plugin offers, so that its mistakes cannot break the other plugins."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from soma_bench._catalog import Catalog
from soma_bench._model.commands import Command, Kind, NamedMiner, Preset
from soma_bench._model.option import KINDS, Option


def check_offers(
    catalog: Catalog[Any], offers: Sequence[Any], catalogs: Mapping[str, Catalog[Any]]
) -> None:
    """Raise an error unless all that one plugin offers of one kind can join the catalog."""
    owners = {name: f"the plugin {plugin!r}" for name, plugin in catalog.plugin_of.items()}
    for offered in offers:
        name = offered.name
        if not all(isinstance(text, str) and text.strip() for text in (name, offered.summary)):
            raise TypeError(f"a {catalog.kind}'s `name` and `summary` must be text, and not blank")
        if name in owners:
            raise ValueError(f"{owners[name]} already offers a {catalog.kind} {name!r}")
        if not isinstance(offered, NamedMiner):
            for option in offered.options:
                _check_option(name, option, catalogs)
        if isinstance(offered, Preset):
            _check_preset(offered)
        if isinstance(offered, Command):
            _check_command(offered, owners)
        owners[name] = "this plugin"


def _check_command(command: Command, owners: Mapping[str, str]) -> None:
    name, words = command.name, command.name.split(" ")
    if len(words) > 2 or not all(words):
        raise ValueError(f"the name of the command {name!r} must be one word or two")
    for other, owner in owners.items():
        # A command line could reach only one of `run` and `run more`.
        if other.startswith(f"{name} ") or name.startswith(f"{other} "):
            raise ValueError(f"{owner} offers the command {other!r}, so none can be named {name!r}")
    texts = (command.group, *command.examples.keys(), *command.examples.values())
    if not isinstance(command.order, int) or not all(isinstance(text, str) for text in texts):
        raise TypeError(
            f"the group and examples of {name!r} must be text, and its order a whole number"
        )
    if not set(command.uses) <= set(get_args(Kind)):
        raise TypeError(f"`uses` of {name!r} must be a tuple of: {', '.join(get_args(Kind))}")


def _check_preset(preset: Preset) -> None:
    for option, value in preset.values.items():
        where = f"{option.flag} of the preset {preset.name!r}"
        if option.secret or option.passes_secrets:
            raise ValueError(f"{where} may hold a secret, and a preset is printed and stored")
        option.parse(value, where)


def _check_option(owner: str, option: object, catalogs: Mapping[str, Catalog[Any]]) -> None:
    if not isinstance(option, Option) or not str(option.name).isidentifier():
        raise TypeError(f"the options of {owner!r} must be `Option`s named in snake_case")
    where = f"the option {option.name!r} of {owner!r}"
    if option.kind not in KINDS:
        kinds = ", ".join(kind.__name__ for kind in KINDS)
        raise TypeError(f"the kind of {where} must be one of {kinds}; `multiple` makes a list")
    if not isinstance(option.help, str):
        raise TypeError(f"the help of {where} must be text")
    if not _is_list_of_texts(option.choices) or not _is_list_of_texts(option.env):
        raise TypeError(f"`choices` and `env` of {where} must be tuples of text")
    if option.catalog not in (None, *catalogs):
        raise TypeError(f"the catalog of {where} must be one of {', '.join(catalogs)}")
    is_number = option.kind is float and not option.multiple
    if is_number and not isinstance(option.default, int | float | None):
        raise TypeError(f"the default of {where} must be a number or None")


def _is_list_of_texts(value: Sequence[object]) -> bool:
    """A string would pass for the list of its letters."""
    return not isinstance(value, str) and all(isinstance(each, str) for each in value)
