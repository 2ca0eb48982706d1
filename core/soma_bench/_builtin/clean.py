"""`soma-bench clean`."""

import os
from pathlib import Path

from soma_bench import (
    Command,
    Context,
    ExitCode,
    Registry,
    Settings,
    SomaBenchError,
    is_local,
    options,
    terminal,
)


def idle_context(registry: Registry, settings: Settings, purpose: str) -> Context:
    """For opening a plugin outside any run."""
    return Context(
        registry=registry,
        settings=settings,
        run_id=f"{purpose}-{os.urandom(3).hex()}",
        folder=Path.cwd(),
        notify=terminal.say,
    )


def _clean(registry: Registry, settings: Settings) -> int:
    is_named = settings.origin(options.SANDBOX) is not None
    if is_named:
        providers = [registry.sandboxes.chosen(settings)]
    else:
        default = registry.sandboxes.default
        providers = [each for each in registry.sandboxes if each.name == default or is_local(each)]
    code = ExitCode.OK
    for provider in providers:
        name = provider.name
        try:
            with provider.open(idle_context(registry, settings, "clean")) as opened:
                removed = opened.clean()
        except SomaBenchError as error:
            terminal.say(f"{name}: not cleaned. {error}")
            if is_named:  # otherwise the user may simply not have that engine
                code = ExitCode.INCOMPLETE
            continue
        print("\n  ".join([f"{name}: removed {len(removed)}", *removed]))
    return code


COMMAND = Command(
    "clean",
    "Remove the containers and folders that dead runs left. Live runs are not touched.",
    _clean,
    [options.SANDBOX],
    uses=("sandbox",),
)
