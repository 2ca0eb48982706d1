"""Which sandbox each target runs in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from attrs import frozen

from soma_bench import Registry, SandboxProvider, Settings, is_local
from soma_bench_manifests._entries import Target
from soma_bench_manifests._manifest import Manifest
from soma_bench_manifests._options import SANDBOX


@frozen
class Placement:
    """The sandbox provider of each of a manifest's targets."""

    targets: Sequence[Target]
    providers: Mapping[str, SandboxProvider]
    """By the target's name."""
    has_own_tasks: bool
    """The manifest lists them. Those of a source say themselves what their sandbox gets."""

    @classmethod
    def of(cls, manifest: Manifest, registry: Registry, settings: Settings) -> Placement:
        """`--sandbox` holds for all. Without it, only a command on listed tasks runs here.

        A wrapper is the user's own program and needs their machine. A backend runs a model's.
        """
        providers = {}
        for target in manifest.targets:
            if target.command and manifest.tasks and settings[SANDBOX] is None:
                providers[target.name] = _local_provider(registry)
            else:
                providers[target.name] = registry.sandboxes.chosen(settings)
        return cls(manifest.targets, providers, bool(manifest.tasks))

    def on_host(self, target: Target) -> bool:
        """Whether the target and its checks are this machine's own processes."""
        return is_local(self.providers[target.name])

    @property
    def inherits_environment(self) -> bool:
        """Whether attempts get the user's whole environment, as a wrapper on this host needs."""
        wrappers = (target for target in self.targets if target.command)
        return self.has_own_tasks and any(map(self.on_host, wrappers))

    @property
    def runs_own_sandbox(self) -> str:
        """The run's own sandbox fetches images ahead, so it is one with images if any is."""
        providers = list(self.providers.values())
        return next((each for each in providers if not is_local(each)), providers[0]).name

    def in_words(self) -> str:
        """Where the targets run, and what that exposes."""
        hosted = [target.name for target in self.targets if self.on_host(target)]
        contained = [target.name for target in self.targets if not self.on_host(target)]
        sentences = []
        if contained:
            sentences.append(
                f"{self._subject(contained)} run in {self.runs_own_sandbox} sandboxes."
            )
        if hosted:
            place = "on this host"
            if self.inherits_environment:
                place += " with your whole environment, keys included"
            sentences.append(f"{self._subject(hosted)} run {place}.")
            sentences.append(
                "A copied workspace is no security boundary; --sandbox docker gives one."
            )
        return " ".join(sentences)

    def _subject(self, names: Sequence[str]) -> str:
        if len(names) == len(self.targets):
            return "Targets"
        return f"Some targets ({', '.join(names)})"


def _local_provider(registry: Registry) -> SandboxProvider:
    """The first that was registered, which is core's own."""
    providers = (registry.sandboxes[name] for name in registry.sandboxes.plugin_of)
    return next(filter(is_local, providers))
