"""The miner that the classic flags and variables choose, and where it runs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import soma_bench_miner as miner
from soma_bench import Option, Registry, Settings, UsageError, jev, options
from soma_bench_classic import _folder, _options
from soma_bench_classic._printing import say
from soma_bench_classic._spellings import as_given


def miner_values(registry: Registry, settings: Settings) -> dict[Option[Any], Any]:
    """The runner's options for the miner, with a line for each setting that has no effect."""
    values = _chosen_miner(registry, settings) | _services(settings)
    autobuild = as_given(settings, _options.AUTOBUILD)
    context = as_given(settings, _options.BUILD_CONTEXT)
    if settings[autobuild]:
        values[miner.REBUILD] = True
    if settings[context]:
        values[miner.BUILD_CONTEXT] = settings[context]
    runtime = values.get(miner.RUNTIME, settings[miner.RUNTIME])
    if options.MINER not in values or runtime != "container":
        for option in (autobuild, context, miner.IMAGE, miner.BUILD_CONTEXT, miner.REBUILD):
            if origin := settings.origin(option):
                say(f"{origin} has no effect, since no miner runs in a container.")
    return values


def _chosen_miner(registry: Registry, settings: Settings) -> dict[Option[Any], Any]:
    """The user's script in a container, else the identity miner, unless the sidecar is off."""
    named = as_given(settings, _options.SCRIPT)
    script = settings[named] or _in_the_output_folder(settings)
    if not settings[_options.USE_SIDECAR]:
        if script:
            switch = settings.origin(_options.USE_SIDECAR)
            say(f"{switch} is false, so the miner {script} does not run.")
        return {}
    if script is None:
        # By its path, since a file in the working folder would win over the name.
        return {options.MINER: (str(registry.miners["identity"].path),)}
    if not script.is_file():
        raise UsageError(f"there is no file {script}.", where=settings.origin(named))
    if not settings[named]:
        say(f"Using the miner {script}.")
    runtime = settings[miner.RUNTIME] if settings.origin(miner.RUNTIME) else "container"
    return {options.MINER: (str(script),), miner.RUNTIME: runtime}


def _services(settings: Settings) -> dict[Option[Any], Any]:
    """The network lists the services that it offers, of which there is one."""
    listed = settings[_options.SERVICES].lower().replace(",", " ").split()
    if jev.NAME in listed or settings.origin(options.SERVICES):
        return {}
    say(f"{settings.origin(_options.SERVICES)} does not list {jev.NAME}, so miners get no service.")
    return {options.SERVICES: False}


def _in_the_output_folder(settings: Settings) -> Path | None:
    folder = settings[options.OUTPUT_DIR]
    if folder and (folder / _folder.MINER).is_file():
        return folder / _folder.MINER
    return None
