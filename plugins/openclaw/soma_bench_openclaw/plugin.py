"""What this package registers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, closing
from typing import Any

from soma_bench import Agent, Backend, Context, OwnCompressor, Sandboxes, Settings, hookimpl
from soma_bench.agent_inputs import read_additions
from soma_bench_openclaw._options import ALL, DISABLE_PLUGIN
from soma_bench_openclaw._settings import check_settings


class OpenClawBackend:
    """`--backend openclaw`."""

    name = "openclaw"
    summary = "OpenClaw: one gateway a run, one agent an attempt, tools in the task's sandbox."
    options = ALL
    needs_model = True
    uses_context_window = True

    def wire(self, settings: Settings) -> str:
        return "chat"

    def describe(self, settings: Settings) -> Mapping[str, Any]:
        from soma_bench_openclaw._setup import Setup

        check_settings(read_additions(settings).settings)
        return Setup.of(settings).describe()

    def own_compressor(self, settings: Settings) -> OwnCompressor | None:
        from soma_bench_openclaw._setup import Setup

        engine = Setup.of(settings).engine
        if engine is None:
            return None
        return OwnCompressor(engine.name, off={DISABLE_PLUGIN: True})

    def open(self, context: Context, sandboxes: Sandboxes) -> AbstractContextManager[Agent]:
        from soma_bench_openclaw._agent import OpenClaw

        return closing(OpenClaw(context, sandboxes))


@hookimpl
def soma_bench_backends() -> Iterable[Backend]:
    """Offer the OpenClaw backend."""
    return [OpenClawBackend()]
