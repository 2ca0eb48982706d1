"""What this package registers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from soma_bench import Additions, Agent, Backend, Context, Sandboxes, Settings, hookimpl
from soma_bench.host import host_platform
from soma_bench_codex import _options


class CodexBackend:
    """`--backend codex`."""

    name = "codex"
    summary = "OpenAI's Codex CLI. It needs an endpoint with the Responses API."
    options = _options.ALL
    needs_model = True
    uses_context_window = True
    speaks_only = "responses"
    reserved_variables = ("CODEX_HOME", "CODEX_SQLITE_HOME", "SOMA_CODEX_*")

    def wire(self, settings: Settings) -> str:
        return "responses"

    def describe(self, settings: Settings) -> Mapping[str, Any]:
        from soma_bench_codex._invocation import Invocation

        return {"version": Invocation.of(settings).version}

    def hook_commands(self, additions: Additions) -> Sequence[str]:
        from soma_bench_codex._hooks import command_hooks

        return [hook["command"] for hook in command_hooks(additions.settings)]

    def open(self, context: Context, sandboxes: Sandboxes) -> AbstractContextManager[Agent]:
        from soma_bench_codex._agent import CodexAgent
        from soma_bench_codex._install import PROGRAM, install
        from soma_bench_codex._invocation import Invocation
        from soma_bench_codex._refusals import try_settings

        invocation = Invocation.of(context.settings)
        mount = install(context, invocation.version, sandboxes.platform)
        if sandboxes.platform == host_platform():  # else the first attempt tells
            try_settings(context, mount.source / PROGRAM)
        return nullcontext(CodexAgent(invocation, mount))


@hookimpl
def soma_bench_backends() -> Iterable[Backend]:
    """Offer the Codex backend."""
    return [CodexBackend()]
