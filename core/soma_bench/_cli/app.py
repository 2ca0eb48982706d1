"""The `soma-bench` program: every command comes from a plugin."""

from __future__ import annotations

import contextlib
import functools
import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import Any

import typer

import soma_bench
from soma_bench._cli.parameters import as_function, options_of, single_values
from soma_bench._model.errors import ExitCode, SomaBenchError, UsageError
from soma_bench._model.protocols import Command
from soma_bench._model.registry import Registry
from soma_bench._model.settings import Settings

_ABOUT = """Does this coding agent, with this context compressor, solve as many tasks for less?

Start with `soma-bench demo`, which needs no key and no Docker."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        registry = Registry.discover()
    except KeyboardInterrupt:
        sys.exit(ExitCode.INTERRUPTED)
    gc.freeze()  # what is imported by now lives until we exit, so the collector can skip it
    if sys.argv[1:] == ["--version"]:
        print(f"soma-bench {soma_bench.__version__}")
        return
    for name, why in registry.broken.items():
        print(f"Warning: the plugin {name!r} is broken and was left out: {why}", file=sys.stderr)
    _build(registry, sys.argv[1:])(prog_name="soma-bench")


def _build(registry: Registry, argv: Sequence[str]) -> typer.Typer:
    """Only the command that is asked for gets its flags, which keeps start-up short."""
    words = {name: name.split() for name in registry.commands.plugin_of}
    asked = next((name for name in words if list(argv[: len(words[name])]) == words[name]), None)
    app = _group(_ABOUT, rich=asked is not None)
    groups: dict[str, typer.Typer] = {}
    for name, (*parents, leaf) in words.items():
        command, parent = registry.commands[name], app
        for word in parents:
            if word not in groups:
                members = [each for each in words.values() if each[0] == word and each[1:]]
                hidden = all(registry.commands[" ".join(each)].hidden for each in members)
                groups[word] = _group(f"Commands: {', '.join(each[1] for each in members)}.")
                app.add_typer(groups[word], name=word, hidden=hidden)
            parent = groups[word]
        declared = options_of(registry, command) if name == asked else {}
        function = as_function(declared, functools.partial(_invoke, registry, command))
        brief = command.summary.strip().splitlines()[0].split(". ")[0].rstrip(".") + "."
        parent.command(leaf, help=command.summary, short_help=brief, hidden=command.hidden)(
            function
        )
    return app


def _group(about: str, rich: bool = False) -> typer.Typer:
    return typer.Typer(
        help=about,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode="rich" if rich else None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )


def _invoke(registry: Registry, command: Command, values: dict[str, Any]) -> None:
    code: int
    declared, settings = options_of(registry, command), Settings()
    try:
        settings = Settings.load(**single_values(declared, values))
        for name, (option, _) in declared.items():
            if (name in values or option.required) and settings[option] is None:
                raise UsageError(f"Give {option.flag}.")
        code = command.run(registry, settings)
        sys.stdout.flush()
    except SomaBenchError as error:
        code = ExitCode.USAGE if isinstance(error, UsageError) else ExitCode.INCOMPLETE
        _complain(_redacted(f"Error: {error}", registry, settings))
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
        _complain(_redacted(f"Error: {error}", registry, settings))
    raise typer.Exit(int(code))


def _redacted(text: str, registry: Registry, settings: Settings) -> str:
    from soma_bench.redaction import Redactor

    return Redactor.of(registry, settings).text(text)


def _complain(text: str) -> None:
    from soma_bench._run.wording import printable

    with contextlib.suppress(OSError):
        print(printable(text), file=sys.stderr, flush=True)
