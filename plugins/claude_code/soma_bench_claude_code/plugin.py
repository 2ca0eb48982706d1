"""What this package registers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from soma_bench import Additions, Agent, Backend, Context, Sandboxes, Settings, hookimpl
from soma_bench.agent_inputs import read_additions
from soma_bench_claude_code import BACKEND, _options, _settings


class ClaudeCodeBackend:
    """`--backend claude-code`."""

    name = BACKEND
    summary = "Anthropic's Claude Code, started as the SOMA network starts it."
    options = _options.ALL
    needs_model = True
    uses_context_window = True
    reserved_variables = _options.RESERVED_VARIABLES
    speaks_only = "anthropic"
    miner_path = "/v1/messages"

    def wire(self, settings: Settings) -> str:
        return "anthropic"

    def describe(self, settings: Settings) -> Mapping[str, Any]:
        from soma_bench_claude_code._invocation import Invocation

        _settings.check_settings(read_additions(settings).settings)
        return Invocation.of(settings).describe()

    def hook_commands(self, additions: Additions) -> Sequence[str]:
        return _settings.hook_commands(additions.settings)

    def open(self, context: Context, sandboxes: Sandboxes) -> AbstractContextManager[Agent]:
        from soma_bench_claude_code._agent import ClaudeCodeAgent
        from soma_bench_claude_code._install import Installation
        from soma_bench_claude_code._invocation import Invocation

        invocation = Invocation.of(context.settings).for_sandboxes_of(context)
        installation = Installation.of(context, invocation.version, sandboxes.platform)
        return nullcontext(ClaudeCodeAgent(invocation, installation))


@hookimpl
def soma_bench_backends() -> Iterable[Backend]:
    """Offer the Claude Code backend."""
    return [ClaudeCodeBackend()]
