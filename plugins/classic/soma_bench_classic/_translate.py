"""The classic flags and variables, in the runner's terms."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import soma_bench_miner as miner
import soma_bench_openclaw as openclaw
import soma_bench_rows as rows
import soma_bench_swebench as swebench
from soma_bench import Option, Registry, Settings, UsageError, options
from soma_bench_classic import _options
from soma_bench_classic._options import COPILOT, OPENCLAW
from soma_bench_classic._printing import say
from soma_bench_classic._variables import screened

_Values = dict[Option[Any], Any]

_FOR_THE_MINERS_IMAGE: options.Group = (
    _options.AUTOBUILD,
    _options.BUILD_CONTEXT,
    miner.IMAGE,
    miner.BUILD_CONTEXT,
    miner.REBUILD,
)
_USUAL_PLUGIN = Path("../SOMA-plugin")
_RUNNERS_TIMEOUT = 3600
_SECONDS_TO_WIND_DOWN = 60


def translated(registry: Registry, settings: Settings, backend: str) -> Settings:
    """The settings with which the runner does what the classic ones ask of this backend."""
    _note_flags_of_other_agents(registry, settings, backend)
    settings = screened(registry, settings, backend)
    values = _for_every_agent(settings, backend)
    if backend == COPILOT:
        values |= _copilot_timeout(settings) | _copilot_miner(registry, settings)
    elif backend == OPENCLAW:
        values |= _openclaw_image(settings) | _openclaw_timeout(settings)
        values |= _openclaw_plugin(settings)
    return settings.override(values)


def _is_flag_given(settings: Settings, option: Option[Any]) -> bool:
    return settings.origin(option) == option.flag


def _note_flags_of_other_agents(registry: Registry, settings: Settings, backend: str) -> None:
    own = (*registry.backends[backend].options, *_options.FLAGS_OF_AGENT.get(backend, ()))
    of_all = [option for flags in _options.FLAGS_OF_AGENT.values() for option in flags]
    of_all += [option for each in registry.backends for option in each.options]
    for flag in sorted({o.flag for o in of_all if o not in own and _is_flag_given(settings, o)}):
        say(f"{flag} has no effect on a run of {backend}.")


def _for_every_agent(settings: Settings, backend: str) -> _Values:
    values: _Values = {
        options.BACKEND: backend,
        options.GRADE: settings[_options.GRADE],
        rows.HINTS: True,  # SOMA Bench 0.1 always showed them
    }
    if timeout := settings[_options.GRADE_TIMEOUT]:
        values[options.GRADE_TIMEOUT] = timeout
    # Its namespace was that of the agent's image as well as the harness's.
    has_own_namespace = _is_flag_given(settings, rows.IMAGE_NAMESPACE)
    if _is_flag_given(settings, swebench.NAMESPACE) and not has_own_namespace:
        values[rows.IMAGE_NAMESPACE] = settings[swebench.NAMESPACE]
    if settings[_options.IGNORE_API_KEY]:
        values[options.KEYLESS] = True
    if run_id := settings[_options.RUN_ID_HEADER]:
        values[options.HEADER] = (*settings[options.HEADER], f"X-Run-Id: {run_id}")
    return values


def _copilot_timeout(settings: Settings) -> _Values:
    origin = settings.origin(_options.COPILOT_TIMEOUT)
    if not origin or settings.origin(options.TIMEOUT):
        return {}
    if settings[_options.COPILOT_TIMEOUT] <= 0:
        say(f"{origin} cannot lift the time limit. Give it a large number of seconds.")
        return {}
    return {options.TIMEOUT: settings[_options.COPILOT_TIMEOUT]}


def _copilot_miner(registry: Registry, settings: Settings) -> _Values:
    values = _chosen_miner(registry, settings)
    if settings[_options.AUTOBUILD]:
        values[miner.REBUILD] = True
    if context := settings[_options.BUILD_CONTEXT]:
        values[miner.BUILD_CONTEXT] = context
    runtime = values.get(miner.RUNTIME, settings[miner.RUNTIME])
    if options.MINER not in values or runtime != "container":
        for origin in filter(None, map(settings.origin, _FOR_THE_MINERS_IMAGE)):
            say(f"{origin} has no effect, since no miner runs in a container.")
    return values


def _chosen_miner(registry: Registry, settings: Settings) -> _Values:
    """The user's script in a container, else the identity miner, unless the sidecar is off."""
    script = settings[_options.SCRIPT]
    if not settings[_options.USE_SIDECAR]:
        if script:
            switch = settings.origin(_options.USE_SIDECAR)
            say(f"{switch} is false, so the miner {script} does not run.")
        return {}
    if script is None:
        # By its path, since a file in the working folder would win over the name.
        return {options.MINER: (str(registry.miners["identity"].path),)}
    if not script.is_file():
        raise UsageError(f"there is no file {script}.", where=settings.origin(_options.SCRIPT))
    runtime = settings[miner.RUNTIME] if settings.origin(miner.RUNTIME) else "container"
    return {options.MINER: (str(script),), miner.RUNTIME: runtime}


def _openclaw_image(settings: Settings) -> _Values:
    image = settings[_options.CONTAINER_IMAGE] or settings[openclaw.GATEWAY_IMAGE]
    if not image:
        return {}
    # In SOMA Bench 0.1 the image held OpenClaw, so its tag chose the release.
    if "openclaw" in image and not settings.origin(openclaw.VERSION):
        say(
            f"OpenClaw {settings[openclaw.VERSION]} runs, not the release in the image {image}. "
            f"{openclaw.VERSION.flag} chooses another."
        )
    return {openclaw.GATEWAY_IMAGE: image}


def _openclaw_timeout(settings: Settings) -> _Values:
    """The runner's own limit must not end an agent that was given longer than that."""
    asked = re.findall(r"--timeout[= ]+(\d+)", settings[openclaw.COMMAND])
    seconds = int(asked[-1]) if asked else 0
    if seconds < _RUNNERS_TIMEOUT or settings.origin(options.TIMEOUT):
        return {}
    return {options.TIMEOUT: seconds + _SECONDS_TO_WIND_DOWN}


def _openclaw_plugin(settings: Settings) -> _Values:
    enabled = settings[_options.PLUGIN_ENABLED]
    if enabled is False and not _is_flag_given(settings, openclaw.PLUGIN_PATH):
        return {openclaw.DISABLE_PLUGIN: True}
    if settings[openclaw.PLUGIN_PATH] or settings[openclaw.DISABLE_PLUGIN]:
        return {}
    if (_USUAL_PLUGIN / "openclaw.plugin.json").is_file():
        say(f"Using the plugin {_USUAL_PLUGIN.resolve()}.")
        return {openclaw.PLUGIN_PATH: _USUAL_PLUGIN.resolve()}
    if enabled:
        raise UsageError(
            f"{settings.origin(_options.PLUGIN_ENABLED)} is true, but no plugin is named. "
            f"Give {openclaw.PLUGIN_PATH.flag}."
        )
    return {}
