"""The `soma-bench` program: every command comes from a plugin."""

from __future__ import annotations

import atexit
import contextlib
import functools
import gc
import io
import os
import select
import sys
from collections.abc import Mapping
from typing import Any

from soma_bench import options, terminal
from soma_bench._cli import completion, interrupts
from soma_bench._cli.flags import Flag
from soma_bench._cli.parameters import single_values
from soma_bench._cli.tree import build
from soma_bench._errors import ExitCode, SomaBenchError, UsageError
from soma_bench._model.commands import Command
from soma_bench._model.settings import Settings
from soma_bench._registry import Registry
from soma_bench._version import __version__


def run() -> None:
    """Run the command that `sys.argv` names, and exit."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            _dispatch(sys.argv[1:])
        finally:
            print(end="", flush=True)
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os._exit(ExitCode.INCOMPLETE)
    except OSError as error:  # such as a full disk, on which Python's last flush would fail too
        _complain(f"Error: {error}")
        os._exit(ExitCode.INCOMPLETE)


def _dispatch(argv: list[str]) -> None:
    if argv == ["--version"]:
        print(f"soma-bench {__version__}")
        return
    if asked := completion.flag_and_shell(argv):
        completion.set_up(*asked)
        return
    if completion.is_asked_for():
        completion.answer()
        return
    registry = Registry.discover()
    gc.freeze()  # what is imported by now lives until we exit, so the collector can skip it
    atexit.register(gc.freeze)  # and Python would end by collecting all that was imported later
    for name, why in registry.broken.items():
        terminal.warn(f"the plugin {name!r} is broken and was left out: {why}")
    try:
        app = build(registry, argv, functools.partial(_invoke, registry))
    except UsageError as error:
        _complain(f"Error: {error}")
        sys.exit(ExitCode.USAGE)
    app(prog_name="soma-bench")


def _invoke(
    registry: Registry, command: Command, flags: Mapping[str, Flag], values: dict[str, Any]
) -> None:
    farewell = "Interrupted. What was finished is kept"
    if options.OUTPUT_DIR in command.options:  # other commands start afresh, or have no folder
        farewell += ", and the same command goes on from there"
    work = functools.partial(_work, registry, command, flags, values)
    sys.exit(interrupts.interruptible(work, lambda: _complain(f"{farewell}.")))


def _work(
    registry: Registry, command: Command, flags: Mapping[str, Flag], values: dict[str, Any]
) -> int:
    settings = Settings()
    try:
        settings = Settings.load(**single_values(flags, values))
        settings.check(flags[name].option for name in values)
        for flag in flags.values():
            if flag.option.required and settings[flag.option] is None:
                raise UsageError(f"Give {flag.option.flag}.")
        return int(command.run(registry, settings))
    except (SomaBenchError, OSError) as error:
        if isinstance(error, BrokenPipeError) and _reader_has_gone():
            # Ctrl-C also ends the reader, such as `tee`.
            os._exit(ExitCode.INTERRUPTED if interrupts.was_pressed() else ExitCode.INCOMPLETE)
        from soma_bench.redaction import Redactor

        _complain(Redactor.of(registry, settings).text(f"Error: {error}"))
        return ExitCode.USAGE if isinstance(error, UsageError) else ExitCode.INCOMPLETE


def _reader_has_gone() -> bool:
    """Whether stdout or stderr is a broken pipe. Any other broken pipe is an error to show."""
    outputs = select.poll()
    for descriptor in (1, 2):
        outputs.register(descriptor, select.POLLERR)
    return bool(outputs.poll(0))


def _complain(text: str) -> None:
    with contextlib.suppress(OSError):  # the terminal may be gone
        terminal.say(text)
