"""The classic flags and variables, in the runner's terms."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import soma_bench_docker as docker
import soma_bench_openclaw as openclaw
import soma_bench_rows as rows
import soma_bench_swebench as swebench
from soma_bench import Option, Registry, Settings, UsageError, options
from soma_bench_classic import _gateway, _options
from soma_bench_classic._miner import miner_values
from soma_bench_classic._options import CLAUDE_CODE, OPENCLAW, WITH_A_MINER
from soma_bench_classic._printing import say
from soma_bench_classic._spellings import as_given
from soma_bench_classic._variables import options_of_other_agents, screened

_Values = dict[Option[Any], Any]

_USUAL_PLUGIN = Path("../SOMA-plugin")
_RUNNERS_TIMEOUT = 3600
_SECONDS_TO_WIND_DOWN = 60


def translated(registry: Registry, settings: Settings, backend: str) -> Settings:
    """The settings with which the runner does what the classic ones ask of this backend."""
    _note_flags_of_other_agents(registry, settings, backend)
    settings = screened(registry, settings, backend)
    if backend == CLAUDE_CODE:
        settings = _with_translation(_gateway.with_claude_codes_endpoint(settings))
    values = _for_every_agent(settings, backend) | _gateway.credentials(settings)
    if backend in WITH_A_MINER:
        values |= _agent_timeout(settings) | miner_values(registry, settings)
    elif backend == OPENCLAW:
        values |= _openclaw_image(settings) | _openclaw_timeout(settings)
        values |= _openclaw_plugin(settings)
    return settings.override(values)


def _is_flag_given(settings: Settings, option: Option[Any]) -> bool:
    return settings.origin(option) == option.flag


def _note_flags_of_other_agents(registry: Registry, settings: Settings, backend: str) -> None:
    given = [as_given(settings, option) for option in options_of_other_agents(registry, backend)]
    for flag in sorted({option.flag for option in given if _is_flag_given(settings, option)}):
        say(f"{flag} has no effect on a run of {backend}.")


def _for_every_agent(settings: Settings, backend: str) -> _Values:
    values: _Values = {
        options.BACKEND: backend,
        options.GRADE: settings[_options.GRADE],
        options.RUN_IDLE_MINERS: True,  # the network scores such a miner too
        rows.HINTS: True,  # SOMA Bench 0.1 always showed them
    }
    if timeout := settings[_options.GRADE_TIMEOUT]:
        values[options.GRADE_TIMEOUT] = timeout
    # Its namespace was that of the agent's image as well as the harness's.
    has_own_namespace = _is_flag_given(settings, rows.IMAGE_NAMESPACE)
    if _is_flag_given(settings, swebench.NAMESPACE) and not has_own_namespace:
        values[rows.IMAGE_NAMESPACE] = settings[swebench.NAMESPACE]
    if not settings.origin(docker.PROJECT):
        values[docker.PROJECT] = settings[_options.PROJECT]
    return values


def _with_translation(settings: Settings) -> Settings:
    given = filter(settings.origin, _options.TRANSLATION_VARIABLES)
    return settings.override({option: settings[option] for option in given})


def _agent_timeout(settings: Settings) -> _Values:
    origin = settings.origin(_options.AGENT_TIMEOUT)
    if not origin or settings.origin(options.TIMEOUT):
        return {}
    if settings[_options.AGENT_TIMEOUT] <= 0:
        say(f"{origin} cannot lift the time limit. Give it a large number of seconds.")
        return {}
    return {options.TIMEOUT: settings[_options.AGENT_TIMEOUT]}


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
