"""`soma-bench clean`."""

import os
from pathlib import Path

from soma_bench import (
    Command,
    Context,
    ExitCode,
    Registry,
    SandboxProvider,
    Settings,
    SomaBenchError,
    is_local,
    options,
    terminal,
)
from soma_bench._model.capabilities import KeepsPrepared, KnowsItsLeftovers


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
    providers = [registry.sandboxes.chosen(settings)] if is_named else list(registry.sandboxes)
    code = ExitCode.OK
    for provider in providers:
        known = (
            provider.places_to_clean(settings) if isinstance(provider, KnowsItsLeftovers) else ()
        )
        is_usual = provider.name == registry.sandboxes.default or is_local(provider)
        if not (known or is_named or is_usual):
            continue
        for place in known or [settings]:
            # Otherwise the user may simply not have that engine.
            if not _clean_one(registry, provider, place) and (is_named or known):
                code = ExitCode.INCOMPLETE
    return code


def _clean_one(registry: Registry, provider: SandboxProvider, settings: Settings) -> bool:
    """Print what was removed. Returns whether the provider could be reached."""
    try:
        with provider.open(idle_context(registry, settings, "clean")) as opened:
            removed = list(opened.clean())
            if isinstance(opened, KeepsPrepared):
                removed += opened.remove_prepared()
    except SomaBenchError as error:
        terminal.say(f"{provider.name}: not cleaned. {error}")
        return False
    print("\n  ".join([f"{provider.name}: removed {len(removed)}", *removed]))
    return True


COMMAND = Command(
    "clean",
    "Remove what killed runs left, and prepared images. Runs that are still going are not harmed.",
    _clean,
    [options.SANDBOX],
    uses=("sandbox",),
    order=80,
)
