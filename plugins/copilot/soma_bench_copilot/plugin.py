"""What this package registers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from soma_bench import Additions, Agent, Backend, Context, Sandboxes, Settings, hookimpl
from soma_bench.agent_inputs import read_additions
from soma_bench_copilot import _options, _settings


class CopilotBackend:
    """`--backend copilot`."""

    name = "copilot"
    summary = "GitHub's Copilot CLI, offline, on your own model."
    options = _options.ALL
    needs_model = True
    reserved_variables = _options.RESERVED_VARIABLES
    uses_context_window = True

    def wire(self, settings: Settings) -> str:
        return settings[_options.API]

    def describe(self, settings: Settings) -> Mapping[str, Any]:
        from soma_bench_copilot._invocation import Invocation

        _settings.check_settings(read_additions(settings).settings)
        return Invocation.of(settings).describe()

    def hook_commands(self, additions: Additions) -> Sequence[str]:
        return _settings.hook_commands(additions.settings)

    def open(self, context: Context, sandboxes: Sandboxes) -> AbstractContextManager[Agent]:
        from soma_bench_copilot._agent import CopilotAgent
        from soma_bench_copilot._install import install
        from soma_bench_copilot._invocation import Invocation

        invocation = Invocation.of(context.settings)
        _warn_of_unused_variables(context)
        installation = install(context, invocation.version, sandboxes.platform)
        return nullcontext(CopilotAgent(invocation, installation))


def _warn_of_unused_variables(context: Context) -> None:
    for variable, option in _options.RUNNERS_VARIABLES.items():
        value = context.settings.environment.get(variable, "").strip()
        if value not in ("", "0") and not context.settings.origin(option):
            context.warn(f"{variable} is for the benchmark-* commands. Use {option.flag}.")


@hookimpl
def soma_bench_backends() -> Iterable[Backend]:
    """Offer the Copilot backend."""
    return [CopilotBackend()]
