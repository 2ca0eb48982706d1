"""The registry's commands as a typer application."""

from __future__ import annotations

import difflib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from soma_bench._cli import help_pages
from soma_bench._cli.flags import Flag, flags_of
from soma_bench._cli.parameters import as_function
from soma_bench._errors import UsageError
from soma_bench._model.commands import Command
from soma_bench._registry import Registry

Invoke = Callable[[Command, Mapping[str, Flag], dict[str, Any]], None]


# We write the help ourselves. Each context's `obj` is the function that gives its page.
class _Command(TyperCommand):
    def get_help(self, ctx: Any) -> str:
        return str(ctx.obj(in_full=False))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        # Completion needs no values, and typer would spend a third of its time checking them.
        params, self.params = self.params, []
        super().parse_args(ctx, [])
        self.params = params
        return []


class _Group(TyperGroup):
    def get_help(self, ctx: Any) -> str:
        return str(ctx.obj(in_full=False))


def build(registry: Registry, argv: Sequence[str], invoke: Invoke) -> typer.Typer:
    """Only the command that `argv` names gets its flags, which keeps start-up short."""
    _refuse_a_subcommand_alone(registry, argv)
    groups = {"": _group(registry, "")}
    for command in help_pages.in_order(registry.commands):
        group, _, name = command.name.rpartition(" ")
        if group not in groups:
            groups[group] = _group(registry, group)
            is_hidden = not help_pages.members(registry, group)
            groups[""].add_typer(groups[group], name=group, hidden=is_hidden)
        words = command.name.split()
        flags = flags_of(registry, command) if list(argv[: len(words)]) == words else {}
        page = functools.partial(help_pages.of_command, registry, command, argv)
        add_command = groups[group].command(
            name, cls=_Command, hidden=command.hidden, context_settings={"obj": page}
        )
        add_command(as_function(flags, functools.partial(invoke, command, flags)))
    return groups[""]


def _group(registry: Registry, name: str) -> typer.Typer:
    page = functools.partial(help_pages.of_group, registry, name)
    return typer.Typer(
        cls=_Group,
        callback=as_function({}, lambda values: None),
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["--help", "-h"], "obj": page},
    )


def _refuse_a_subcommand_alone(registry: Registry, argv: Sequence[str]) -> None:
    """Typer suggests only among the first words of commands, and would miss `miner check`."""
    names = [command.name for command in registry.commands if not command.hidden]
    first_words = {command.name.split()[0] for command in registry.commands}
    if not argv or argv[0].startswith("-") or argv[0] in first_words:
        return
    spellings = {name.split()[-1]: name for name in names if " " in name}
    spellings |= {name: name for name in (*names, *first_words)}
    nearest = difflib.get_close_matches(argv[0], spellings, n=1)
    if nearest and " " in spellings[nearest[0]]:
        raise UsageError(f"No such command {argv[0]!r}. Did you mean {spellings[nearest[0]]!r}?")
