"""Seeing that no variable of a user's `.env` is passed over in silence."""

from __future__ import annotations

from typing import Any

from attrs import evolve

import soma_bench_claude_code as claude_code
import soma_bench_rows as rows
from soma_bench import Option, Registry, Settings, UsageError, options
from soma_bench_classic import _options
from soma_bench_classic._printing import say

_AGENTS_OF_PREFIX = {
    "SOMA_COPILOT_": _options.WITH_A_MINER,
    "SOMA_HARNESS_": _options.WITH_A_MINER,
    "SOMA_CLAUDE_CODE_": (_options.CLAUDE_CODE,),
    "PROXY_OPENAI_": (_options.CLAUDE_CODE,),
    "SOMA_OPENCLAW_": (_options.OPENCLAW,),
}
# A variable that begins like this was surely meant for SOMA Bench.
_OUR_PREFIXES = (
    *_AGENTS_OF_PREFIX,
    "SOMA_BENCHMARK_",
    "SOMA_SWEREBENCH_",
    "SOMA_TASK_",
    "PROXY_COMPRESSION_",
    "PROXY_RUN_ID_",
    "PROXY_UPSTREAM_",
    "CLAUDE_CODE_AGENT_IMAGE",
    "COPILOT_AGENT_IMAGE",
)


def screened(registry: Registry, settings: Settings, backend: str) -> Settings:
    """The settings without the variables that do not apply, with a line for each surprise."""
    readers = options_by_variable(registry)
    of_others = tuple(
        prefix for prefix, agents in _AGENTS_OF_PREFIX.items() if backend not in agents
    )
    others_options = options_of_other_agents(registry, backend)
    kept = {}
    for name, value in sorted(settings.environment.items()):
        if not (value.strip() and name.startswith(_OUR_PREFIXES)) or name == rows.CACHE_VARIABLE:
            kept[name] = value
        elif name not in readers:
            say(f"{name} is not a setting of SOMA Bench, and has no effect.")
        elif name.startswith(of_others) or readers[name] in others_options:
            say(f"{name} has no effect on a run of {backend}.")
        elif _is_readable(readers[name], name, value):
            kept[name] = value
    return evolve(settings, environment=kept)


def options_of_other_agents(registry: Registry, backend: str) -> list[Option[Any]]:
    """Those that only other backends read, with the classic flags for them."""
    own = (*registry.backends[backend].options, *_options.FLAGS_OF_AGENT.get(backend, ()))
    of_all = [option for flags in _options.FLAGS_OF_AGENT.values() for option in flags]
    of_all += [option for each in registry.backends for option in each.options]
    return [option for option in of_all if option not in own]


def options_by_variable(registry: Registry) -> dict[str, Option[Any]]:
    """Each variable that a classic command reads, with the option that it sets."""
    known = (*options.ALL, *registry.plugin_options, *_options.AGENT_FLAGS, *_options.VARIABLES)
    return {name: option for option in known for name in option.env}


def _is_readable(option: Option[Any], name: str, value: str) -> bool:
    """In SOMA Bench 0.1, a value that could not be read gave the default and was no error."""
    try:
        option.parse(value.strip(), name)
    except UsageError as error:
        if option == claude_code.PERMISSION_MODE:  # its default would allow everything
            raise
        say(f"{error} The default is used.")
        return False
    return True
