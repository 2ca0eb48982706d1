"""What this package registers."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import Any

from soma_bench import (
    Agent,
    Backend,
    Context,
    Environment,
    Sandboxes,
    SandboxProvider,
    Settings,
    UsageError,
    hookimpl,
)
from soma_bench_rock._options import AGENT_CONFIG, FOR_SANDBOX, SANDBOX_NAME


class RockProvider:
    """`--sandbox rock`."""

    name = SANDBOX_NAME
    summary = "Sandboxes on a ROCK server. Their network is not isolated."
    options = FOR_SANDBOX
    always_has_network = True

    def open(self, context: Context) -> AbstractContextManager[Sandboxes]:
        from soma_bench_rock._sandboxes import RockSandboxes

        return closing(RockSandboxes(context))

    def check_service(self, environment: Environment) -> None:
        if environment.build and not environment.image:
            raise UsageError(
                "ROCK cannot build a Dockerfile. Push the image to a registry, and name it as "
                "the task's image."
            )

    def places_to_clean(self, settings: Settings) -> Sequence[Settings]:
        from soma_bench_rock._records import servers_to_clean

        return servers_to_clean(settings)


class RockBackend:
    """`--backend rock`."""

    name = "rock"
    summary = "An agent that is installed and run as a ROCK YAML file describes."
    options = (AGENT_CONFIG,)
    needs_model = True

    def describe(self, settings: Settings) -> Mapping[str, Any]:
        from soma_bench_rock._agent_file import AgentFile

        return AgentFile.of(settings).describe()

    def uploads(self, settings: Settings) -> Sequence[Path]:
        from soma_bench_rock._agent_file import AgentFile

        folder = AgentFile.of(settings).config.working_dir
        return [Path(folder)] if folder else []

    def open(self, context: Context, sandboxes: Sandboxes) -> AbstractContextManager[Agent]:
        from soma_bench_rock._agent import YamlAgent
        from soma_bench_rock._agent_file import AgentFile
        from soma_bench_rock._pip_index import pip_variables

        file = AgentFile.of(context.settings)
        for warning in file.warnings():
            context.warn(warning)
        return nullcontext(YamlAgent(file, pip_variables(file, context)))


@hookimpl
def soma_bench_sandboxes() -> Iterable[SandboxProvider]:
    """Offer the ROCK sandbox."""
    return [RockProvider()]


@hookimpl
def soma_bench_backends() -> Iterable[Backend]:
    """Offer the ROCK backend."""
    return [RockBackend()]
