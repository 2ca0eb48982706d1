"""Seeing that no variable of a user's `.env` is passed over in silence."""

from __future__ import annotations

from typing import Any

from attrs import evolve

import soma_bench_rows as rows
from soma_bench import Option, Registry, Settings, UsageError, options
from soma_bench_classic import _options
from soma_bench_classic._printing import say

_PREFIX_OF_AGENT = {_options.COPILOT: "SOMA_COPILOT_", _options.OPENCLAW: "SOMA_OPENCLAW_"}
# A variable that begins like this was surely meant for SOMA Bench.
_OUR_PREFIXES = (
    *_PREFIX_OF_AGENT.values(),
    "SOMA_BENCHMARK_",
    "SOMA_SWEREBENCH_",
    "SOMA_TASK_",
    "PROXY_COMPRESSION_",
    "PROXY_RUN_ID_",
    "PROXY_UPSTREAM_",
)


def screened(registry: Registry, settings: Settings, backend: str) -> Settings:
    """The settings without the variables that do not apply, with a line for each surprise."""
    readers = options_by_variable(registry)
    of_others = tuple(prefix for agent, prefix in _PREFIX_OF_AGENT.items() if agent != backend)
    kept = {}
    for name, value in sorted(settings.environment.items()):
        if not value.strip():
            continue
        if not name.startswith(_OUR_PREFIXES) or name == rows.CACHE_VARIABLE:
            kept[name] = value
        elif name not in readers:
            say(f"{name} is not a setting of SOMA Bench, and has no effect.")
        elif name.startswith(of_others):
            say(f"{name} has no effect on a run of {backend}.")
        elif _is_readable(readers[name], name, value):
            kept[name] = value
    return evolve(settings, environment=kept)


def options_by_variable(registry: Registry) -> dict[str, Option[Any]]:
    """Each variable that a classic command reads, with the option that it sets."""
    known = (*options.ALL, *registry.plugin_options, *_options.AGENT_FLAGS, *_options.VARIABLES)
    return {name: option for option in known for name in option.env}


def _is_readable(option: Option[Any], name: str, value: str) -> bool:
    """In SOMA Bench 0.1, a value that could not be read gave the default and was no error."""
    try:
        option.parse(value.strip(), name)
    except UsageError as error:
        say(f"{error} The default is used.")
        return False
    return True
