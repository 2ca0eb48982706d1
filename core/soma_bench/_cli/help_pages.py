"""What `--help` and `--help-all` say."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from soma_bench._cli import help_layout as layout
from soma_bench._cli.flags import HEADINGS, Flag, flags_and_secrets_of
from soma_bench._model.commands import Command
from soma_bench._registry import Registry

_ABOUT = "Does this coding agent, with this context compressor, solve as many tasks for less?"
_TOP_FLAGS = [
    ("-h, --help", "Show this help. Each command has its own."),
    ("--help-all", "Show every command with every flag."),
    ("--version", "Show the version."),
    ("--install-completion [SHELL]", "Set up Tab completion in bash, zsh or fish."),
    ("--show-completion [SHELL]", "Print the completion script instead."),
]
_FEW_FLAGS = 15
"""So few need no headings, and a command with no more than these shows them all."""


def in_order(commands: Iterable[Command]) -> list[Command]:
    """As the help lists them."""
    return sorted(commands, key=lambda command: (command.order, command.name))


def members(registry: Registry, group: str) -> list[Command]:
    """The visible commands whose names begin with the word `group`, or all if it is empty."""
    visible = [command for command in in_order(registry.commands) if not command.hidden]
    return [each for each in visible if not group or each.name.startswith(f"{group} ")]


def of_group(registry: Registry, group: str, *, in_full: bool) -> str:
    """The page of `soma-bench` itself, or of a first word that several commands share."""
    commands, prefix = members(registry, group), f"{group} ".lstrip()
    parts = [f"Usage: soma-bench {prefix}COMMAND [OPTIONS]"]
    if not group:
        about = [_ABOUT, *(each.introduction for each in commands if each.introduction)]
        parts += map(layout.paragraphs, about)
    sections: dict[str, list[layout.Row]] = {}
    for command in commands:
        row = (command.name.removeprefix(prefix), _first_sentence(command.summary))
        sections.setdefault(command.group, []).append(row)
    parts += layout.tables(sections)
    if not group:
        parts += layout.tables({"Options": _TOP_FLAGS})
    if in_full:
        shown: dict[str, str] = {}
        parts += [_in_full(registry, command, shown) for command in commands]
    else:
        parts.append(f"`soma-bench {prefix}COMMAND --help` explains a command and its main flags.")
    return "\n\n".join(parts)


def of_command(registry: Registry, command: Command, argv: Sequence[str], *, in_full: bool) -> str:
    """The short page has the main flags, and those of each component that `argv` chooses."""
    if in_full:
        return _in_full(registry, command, {})
    flags = [flag for flag in flags_and_secrets_of(registry, command) if not flag.option.secret]
    chosen = _chosen_components(flags, argv)
    shown = flags
    if len(flags) > _FEW_FLAGS:
        shown = [flag for flag in flags if flag.is_main or flag.heading in chosen]
    sections: dict[str, list[layout.Row]] = {heading: [] for heading in HEADINGS}
    for flag in shown:
        if flag.option.positional or flag.heading in chosen:
            heading = flag.heading
        elif len(shown) <= _FEW_FLAGS:
            heading = "Options"
        else:
            heading = flag.heading if flag.heading in HEADINGS else "More options"
        sections.setdefault(heading, []).append(layout.short_row(flag))
    parts = [*_opening(command, flags), *layout.tables(sections), *_examples(registry, command)]
    return "\n\n".join([*parts, _closing(command, flags)])


def _in_full(registry: Registry, command: Command, shown: dict[str, str]) -> str:
    """`shown` has the tables that the page holds already, each with its command's name."""
    flags = flags_and_secrets_of(registry, command)
    sections: dict[str, list[layout.Row]] = {heading: [] for heading in HEADINGS}
    for flag in flags:
        sections.setdefault(flag.heading, []).append(layout.full_row(flag))
    parts = _opening(command, flags)
    repeated: dict[str, list[str]] = {}
    for heading, rows in sections.items():
        for table in layout.tables({heading: rows}):
            if shown.setdefault(table, command.name) == command.name:
                parts.append(table)
            else:
                repeated.setdefault(shown[table], []).append(heading)
    for name, headings in repeated.items():
        parts.append(layout.paragraphs(f"As for `{name}` above: {', '.join(headings)}."))
    return "\n\n".join([*parts, *_examples(registry, command)])


def _opening(command: Command, flags: Sequence[Flag]) -> list[str]:
    words = ["Usage: soma-bench", command.name, "[OPTIONS]"]
    for flag in flags:
        if flag.option.positional:
            name = layout.spelling(flag)
            words.append(name if flag.option.required else f"[{name}]")
    return [" ".join(words), layout.paragraphs(command.summary)]


def _examples(registry: Registry, command: Command) -> list[str]:
    words = ["soma-bench", *command.name.split()]
    others = [each for each in in_order(registry.commands) if each is not command]
    examples = [
        layout.example(purpose, line)
        for each in (command, *others)
        for purpose, line in each.examples.items()
        if line.split()[: len(words)] == words
    ]
    return ["\n".join(["Examples:", *examples])] if examples else []


def _closing(command: Command, flags: Sequence[Flag]) -> str:
    lines = [
        f"Plugins add flags. `{flag.option.flag} NAME --help` shows those of one agent."
        for flag in flags
        if flag.option.catalog == "backends" and "backend" in command.uses
    ]
    lines.append(f"`soma-bench {command.name} --help-all` shows every flag and variable.")
    return "\n".join(map(layout.paragraphs, lines))


def _chosen_components(flags: Sequence[Flag], argv: Sequence[str]) -> set[str]:
    """The headings of those that the command line names, as in `--backend NAME`."""
    words = [part for word in argv for part in word.split("=", 1)]
    pairs = set(itertools.pairwise(words))
    return {
        heading
        for flag in flags
        for name, heading in flag.components.items()
        if (flag.option.flag, name) in pairs
    }


def _first_sentence(summary: str) -> str:
    paragraph = " ".join(summary.strip().split("\n\n")[0].split())
    return paragraph.split(". ")[0].rstrip(".") + "."
