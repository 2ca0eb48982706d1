"""The `soma-bench` program: every command comes from a plugin."""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import io
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import typer

from soma_bench import terminal
from soma_bench._cli.flags import Flag, flags_of
from soma_bench._cli.parameters import as_function, single_values
from soma_bench._errors import ExitCode, SomaBenchError, UsageError
from soma_bench._model.commands import Command
from soma_bench._model.settings import Settings
from soma_bench._registry import Registry
from soma_bench._version import __version__
from soma_bench.redaction import Redactor

_ABOUT = "Does this coding agent, with this context compressor, solve as many tasks for less?"


def run() -> None:
    """Run the command that `sys.argv` names, and exit."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    registry = Registry.discover()
    gc.freeze()  # what is imported by now lives until we exit, so the collector can skip it
    atexit.register(gc.freeze)  # and Python would end by collecting all that was imported later
    if sys.argv[1:] == ["--version"]:
        print(f"soma-bench {__version__}")
        return
    for name, why in registry.broken.items():
        terminal.warn(f"the plugin {name!r} is broken and was left out: {why}")
    try:
        app = _build(registry, sys.argv[1:])
    except UsageError as error:
        _complain(f"Error: {error}")
        sys.exit(ExitCode.USAGE)
    app(prog_name="soma-bench")


def _build(registry: Registry, argv: Sequence[str]) -> typer.Typer:
    commands = [registry.commands[name] for name in registry.commands.plugin_of]
    asked = next((each for each in commands if _is_asked_for(each, argv)), None)
    about = [_ABOUT, *(each.introduction for each in commands if each.introduction)]
    app = _group("\n\n".join(about), rich=asked is not None)
    groups: dict[str, typer.Typer] = {}
    for command in commands:
        group, _, name = command.name.rpartition(" ")
        if group and group not in groups:
            members = [each for each in commands if each.name.startswith(f"{group} ")]
            listing = ", ".join(each.name.removeprefix(f"{group} ") for each in members)
            groups[group] = _group(f"Commands: {listing}.")
            app.add_typer(groups[group], name=group, hidden=all(each.hidden for each in members))
        # Only the command that is asked for gets its flags, which keeps start-up short.
        flags = flags_of(registry, command) if command is asked else {}
        function = as_function(flags, functools.partial(_invoke, registry, command, flags))
        first_sentence = command.summary.strip().splitlines()[0].split(". ")[0].rstrip(".") + "."
        add_command = groups.get(group, app).command(
            name, help=command.summary, short_help=first_sentence, hidden=command.hidden
        )
        add_command(function)
    return app


def _is_asked_for(command: Command, argv: Sequence[str]) -> bool:
    words = command.name.split()
    return list(argv[: len(words)]) == words


def _group(about: str, rich: bool = False) -> typer.Typer:
    return typer.Typer(
        help=about,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="rich" if rich else None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )


def _invoke(
    registry: Registry, command: Command, flags: Mapping[str, Flag], values: dict[str, Any]
) -> None:
    code: int
    settings = Settings()
    try:
        settings = Settings.load(**single_values(flags, values))
        settings.check(flags[name].option for name in values)
        for flag in flags.values():
            if flag.option.required and settings[flag.option] is None:
                raise UsageError(f"Give {flag.option.flag}.")
        code = command.run(registry, settings)
        sys.stdout.flush()
    except SomaBenchError as error:
        code = ExitCode.USAGE if isinstance(error, UsageError) else ExitCode.INCOMPLETE
        _complain(Redactor.of(registry, settings).text(f"Error: {error}"))
    except KeyboardInterrupt:
        _complain(
            "Interrupted. What was finished is kept, and the same command goes on from there."
        )
        sys.stdout.flush()
        os._exit(ExitCode.INTERRUPTED)  # a thread may be deep in a pull, and would be waited for
    except BrokenPipeError:
        os._exit(ExitCode.INCOMPLETE)
    except OSError as error:
        code = ExitCode.INCOMPLETE
        _complain(Redactor.of(registry, settings).text(f"Error: {error}"))
    raise typer.Exit(int(code))


def _complain(text: str) -> None:
    with contextlib.suppress(OSError):  # the terminal may be gone
        terminal.say(text)
