"""What this package registers."""

from collections.abc import Iterable
from contextlib import AbstractContextManager, closing

from soma_bench import Context, Sandboxes, SandboxProvider, Settings, hookimpl
from soma_bench_docker._options import ALL, KEEP_CONTAINERS


class DockerProvider:
    """`--sandbox docker`."""

    name = "docker"
    summary = "Containers with no network, on a local or remote Docker engine."
    options = ALL
    is_default = True
    can_lock_down = True
    runs_services = True

    def starts_early(self, settings: Settings) -> bool:
        return not settings[KEEP_CONTAINERS]  # or unused ones would be kept too

    def open(self, context: Context) -> AbstractContextManager[Sandboxes]:
        from soma_bench_docker._sandboxes import DockerSandboxes

        return closing(DockerSandboxes(context))


@hookimpl
def soma_bench_sandboxes() -> Iterable[SandboxProvider]:
    """Offer the Docker sandbox."""
    return [DockerProvider()]
