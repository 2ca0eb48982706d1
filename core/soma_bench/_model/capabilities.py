"""The members that a component may leave out, and how core asks about each.

A method is a protocol, so that its signature is checked. A plain attribute has a function.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from attrs import field, frozen

from soma_bench._errors import ExitCode
from soma_bench._model.additions import Additions
from soma_bench._model.forwarding import Forwarder, ForwardingSidecar
from soma_bench._model.miner_services import ServiceUse
from soma_bench._model.option import Option
from soma_bench._model.protocols import Backend, CompressorSession, SandboxProvider, Sidecar
from soma_bench._model.sandbox import Sandbox, SandboxSpec
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Attempt, Environment, Miner, Task
from soma_bench._model.work import Wire

if TYPE_CHECKING:
    from soma_bench._run.plan import Plan, PlanDescription
    from soma_bench._stored.run import Run


@frozen
class OwnCompressor:
    """A compressor inside an agent. Its arm takes its name."""

    name: str
    off: Mapping[Option[Any], Any]
    """The values that switch it off, for the arm that `--baseline` adds."""


@frozen(kw_only=True)
class MinerInputs:
    """Whatever decides what a miner does, beside its source. A change in it refuses a resume."""

    files: Mapping[str, str] = field(factory=dict)
    """A hash of each, by its name."""
    variables: Mapping[str, str] = field(factory=dict)
    """A hash of the value of each that is passed to the miner, by its name."""
    services: ServiceUse = ServiceUse()


@frozen(kw_only=True)
class Conclusion:
    """How a reporter ends a command."""

    json: Mapping[str, Any] = field(factory=dict)
    """Added to the JSON output."""
    exit_code: ExitCode = ExitCode.OK
    """The command exits with the highest of these and the run's own, so none hides a failure."""
    reason: str | None = None
    """Why it is not `OK`. It is printed last, on stderr."""


@runtime_checkable
class SpeaksOneApi(Protocol):
    """A backend that knows its agent's API, so that a miner that cannot read it is refused."""

    def wire(self, settings: Settings) -> Wire:
        """The API that the agent will speak."""


@runtime_checkable
class HasOwnCompressor(Protocol):
    """A backend whose agent can compress its own context, out of the proxy's sight."""

    def own_compressor(self, settings: Settings) -> OwnCompressor | None:
        """The one that these settings switch on, if any."""


@runtime_checkable
class RunsHooks(Protocol):
    """A backend whose agent's settings name commands, which are looked for before any spending."""

    def hook_commands(self, additions: Additions) -> Sequence[str]:
        """The shell line of each hook in `additions.settings`."""


@runtime_checkable
class UploadsFolders(Protocol):
    """A backend that copies the user's folders into the sandbox. They are checked as mounts are."""

    def uploads(self, settings: Settings) -> Sequence[Path]:
        """The folders that these settings name."""


@runtime_checkable
class DescribesMiners(Protocol):
    """A compressor whose miners may depend on more than their source."""

    def describe(self, miner: Miner, settings: Settings) -> MinerInputs:
        """What this miner depends on."""


@runtime_checkable
class NamesMiners(Protocol):
    """A compressor whose own options name miners, each of which becomes an arm."""

    def miners(self, settings: Settings) -> Sequence[Miner]:
        """Those that the settings name, each with this compressor as its `compressor`."""


@runtime_checkable
class ReadsProjects(Protocol):
    """A compressor whose miners may be more than one file."""

    def project(self, given: str, settings: Settings) -> Miner | None:
        """The miner at this path or of this name, with its `files`. None if it is no such one."""


@runtime_checkable
class SetsConstants(Protocol):
    """A compressor whose miners have constants that `--set` can give other values."""

    def constants(self, miner: Miner) -> Sequence[str]:
        """The names of this miner's."""

    def with_constants(self, miner: Miner, values: Mapping[str, str]) -> Miner:
        """The miner with these values, each as it was typed, written into its `source` or `files`.

        Raises `UsageError` for a value that its constant cannot have.
        """


@runtime_checkable
class MayNeedNetwork(Protocol):
    """A grader whose benchmark gives tests a network. Tests that miss one are given one too."""

    def needs_network(self, task: Task) -> bool:
        """Whether this task's tests get one from the start."""


@runtime_checkable
class WarmsUp(Protocol):
    """A grader that can use the time for which its fresh sandbox waits for the patch."""

    def warm_up_command(self, task: Task) -> Sequence[str]:
        """Run in the image's repository, to make grading quicker. No verdict may depend on it.

        It is run only in a sandbox that was started early, and whose task has no `files` or
        `checkout`. It is not run if it is empty, or with `--official-verdicts`. Its exit code is
        ignored.
        """


@runtime_checkable
class ChecksServices(Protocol):
    """A sandbox provider that can tell, before a run, that it cannot start a task's `Service`."""

    def check_service(self, environment: Environment) -> None:
        """Raise `UsageError` with the cause if it cannot."""


@runtime_checkable
class KnowsItsLeftovers(Protocol):
    """A sandbox provider that records where runs have sandboxes, so `clean` needs no flags."""

    def places_to_clean(self, settings: Settings) -> Sequence[Settings]:
        """The settings to open it with, for each place where a dead run has left something."""


@runtime_checkable
class StartsEarly(Protocol):
    """A sandbox provider whose idle sandboxes cost next to nothing, and never expire."""

    def starts_early(self, settings: Settings) -> bool:
        """Whether the runner may start sandboxes before they are needed, and leave some unused."""


@runtime_checkable
class KeepsPrepared(Protocol):
    """`Sandboxes` that can keep a sandbox's files, to start others with a copy of them.

    A `key` stands for all that the runner did to the sandbox. The provider adds its image's id.
    """

    def keep_prepared(self, sandbox: Sandbox, spec: SandboxSpec, key: str) -> bool:
        """Keep the files of a sandbox that no agent has used yet. False if that cannot be done."""

    def start_prepared(self, spec: SandboxSpec, key: str) -> Sandbox | None:
        """Start a sandbox with its own copy of those files. None if they are not there."""

    def remove_prepared(self) -> Sequence[str]:
        """Remove all that was kept, and name each thing removed."""


@runtime_checkable
class ExpectsAttempts(Protocol):
    """`Workers` that can get ready for an attempt while others are still running."""

    def expect(self, attempt: Attempt) -> None:
        """A hint that the attempt is about to run, or is the next. It must not block or raise."""


@runtime_checkable
class JudgesRuns(Protocol):
    """A reporter that holds a run to conditions, and so has a say in the exit code."""

    def foresee(self, plan: Plan) -> Conclusion | None:
        """The failure that this plan is sure to end in, if any. Nothing is then started."""

    def conclude(self, run: Run, plan: Plan) -> Conclusion:
        """Called in place of `report`. The run's folder may hold more than the plan does.

        After a merge the plan has no attempts, and stands for the whole folder.
        """


@runtime_checkable
class PreviewsRuns(Protocol):
    """A reporter that also adds to what `--dry-run` prints."""

    def preview(
        self, plan: PlanDescription, stored: Run | None, settings: Settings
    ) -> Mapping[str, Any]:
        """As `Reporter.report`, but it writes no file. `stored` is what the folder holds."""


def own_compressor(backend: Backend, settings: Settings) -> OwnCompressor | None:
    """The compressor inside the backend's agent, if one is on."""
    return backend.own_compressor(settings) if isinstance(backend, HasOwnCompressor) else None


def calls_model(backend: Backend) -> bool:
    """Whether the backend could use a model at all."""
    return bool(getattr(backend, "calls_model", True))


def uses_context_window(backend: Backend) -> bool:
    """Whether the backend wants to be told the model's window."""
    return bool(getattr(backend, "uses_context_window", False))


def reserved_variables(backend: Backend) -> Sequence[str]:
    """Patterns of the variables that the user may not set, as they lead the agent to the proxy."""
    return tuple(getattr(backend, "reserved_variables", ()))


def speaks_only(backend: Backend) -> Wire | None:
    """The API of an agent that can speak no other, so that some models need a translation."""
    return getattr(backend, "speaks_only", None)


def miner_path(backend: Backend) -> str | None:
    """The `path` that miners are told of every call, if it is not that of the call's API."""
    path: str | None = getattr(backend, "miner_path", None)
    return path


def suffixes_of(compressor: object) -> Sequence[str]:
    """Those of the files that it runs, such as `.py`; empty if it does not say."""
    return tuple(getattr(compressor, "suffixes", ()))


def asks_for_services(sidecar: Sidecar | ForwardingSidecar) -> bool:
    """Whether its miner declares that it may use `ModelRequest.services`."""
    return bool(getattr(sidecar, "asks_for_services", False))


def service_use_of(sidecar: Sidecar | ForwardingSidecar) -> ServiceUse:
    """The same as `MinerInputs.services`."""
    return getattr(sidecar, "service_use", ServiceUse())


def warnings_of(session: CompressorSession | Forwarder) -> Sequence[str]:
    """What the session has to add to its row's warnings."""
    return tuple(getattr(session, "warnings", ()))


def last_lines_of(forwarder: Forwarder) -> str:
    """The end of its log so far; empty if it does not say."""
    return str(getattr(forwarder, "last_lines", ""))


def timeout_of(forwarder: Forwarder) -> float | None:
    """The seconds that it may take over one call, if it has a limit of its own."""
    timeout: float | None = getattr(forwarder, "timeout", None)
    return timeout


def timeout_flag_of(forwarder: Forwarder) -> str:
    """What to raise when its own limit is passed."""
    return str(getattr(forwarder, "timeout_flag", "its compressor's time limit"))


def sandbox_facts_of(session: CompressorSession | Forwarder) -> Mapping[str, Any]:
    """The `Sandbox.facts` of the sandbox that its miner ran in; empty if there was none."""
    return dict(getattr(session, "sandbox_facts", {}))


def is_default(component: object) -> bool:
    """Whether it is used when the user names none of its kind."""
    return bool(getattr(component, "is_default", False))


def is_local(provider: SandboxProvider) -> bool:
    """Whether its sandboxes are folders and processes of this machine."""
    return bool(getattr(provider, "is_local", False))


def can_lock_down(provider: SandboxProvider) -> bool:
    """Whether its sandboxes can hold code that is not trusted."""
    return bool(getattr(provider, "can_lock_down", False))


def runs_services(provider: SandboxProvider) -> bool:
    """Whether its sandboxes apply all of a `Service`, with its users and entry point."""
    return bool(getattr(provider, "runs_services", False))


def always_has_network(provider: SandboxProvider) -> bool:
    """Whether its sandboxes cannot be kept off the network."""
    return bool(getattr(provider, "always_has_network", False))
