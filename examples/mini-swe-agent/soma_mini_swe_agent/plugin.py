"""What this package registers. `soma-bench --help` imports it, so it imports nothing heavy."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import version
from typing import Any

from soma_bench import Agent, Backend, Context, Sandboxes, Settings, hookimpl
from soma_mini_swe_agent._options import COMMAND_TIMEOUT


class MiniBackend:
    """`--backend mini-swe-agent`."""

    name = "mini-swe-agent"
    summary = "mini-swe-agent's loop on this machine, with its commands in the task's sandbox."
    options = (COMMAND_TIMEOUT,)
    needs_model = True

    def describe(self, settings: Settings) -> Mapping[str, Any]:
        return {"version": version("mini-swe-agent")}

    def open(self, context: Context, sandboxes: Sandboxes) -> AbstractContextManager[Agent]:
        # On import, the one would print a banner to stdout and the other download a price list.
        os.environ.update(MSWEA_SILENT_STARTUP="1", LITELLM_LOCAL_MODEL_COST_MAP="True")
        from soma_mini_swe_agent._agent import Mini

        return nullcontext(Mini(context.settings[COMMAND_TIMEOUT]))


@hookimpl
def soma_bench_backends() -> list[Backend]:
    """Offer the backend."""
    return [MiniBackend()]
