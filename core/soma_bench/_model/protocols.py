"""The objects that hooks register. Each is a plain class; none needs a base class.

Methods report what the user must change as `UsageError` and broken machinery as
`InfrastructureError`. Objects that `open` yields are called from several threads at once.
The members that a component may leave out are in `capabilities.py`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from soma_bench._model.findings import Evaluation
from soma_bench._model.forwarding import ForwardingSidecar
from soma_bench._model.option import Option
from soma_bench._model.results import Result
from soma_bench._model.sandbox import Mount, Sandbox, SandboxSpec
from soma_bench._model.settings import Settings
from soma_bench._model.tasks import Attempt, AttemptKey, Environment, Miner, Task
from soma_bench._model.usage import Usage
from soma_bench._model.work import Context, Ending, Job, Message, ModelRequest, Submission
from soma_bench.files import Record

if TYPE_CHECKING:
    from soma_bench._stored.run import Run


class Component(Protocol):
    """What every kind of component has."""

    @property
    def name(self) -> str:
        """What the user chooses it by."""

    @property
    def summary(self) -> str:
        """One line for `soma-bench plugins`."""

    @property
    def options(self) -> Sequence[Option[Any]]:
        """They appear in the `--help-all` of every command that uses this kind of component."""


class Source(Component, Protocol):
    """Reads tasks from a path or by a name."""

    def confidence(self, location: Path | str, settings: Settings) -> int:
        """How sure the source is that it can read a `--tasks` path or a `--benchmark` name.

        0 is no, 1 a last resort, 2 a known kind of file, 3 its very own format, and 4 that the
        user has asked for it by a flag of its own. Judge a path by its content, quickly. The
        surest source loads it.
        """

    def load(self, location: Path | str, settings: Settings) -> Sequence[Task]:
        """Every task there, in order. Report all faults at once with `files.Problems`."""


class RowFormat(Component, Protocol):
    """Makes tasks of one kind of JSON row, for every source that reads rows."""

    def confidence(self, row: Record, settings: Settings) -> int:
        """How sure it is that the row is of its kind, on the scale of `Source.confidence`."""

    def task(self, row: Record, settings: Settings, benchmark: str | None) -> Task:
        """The row's task, or a `UsageError`. `benchmark` is the name that the rows go by."""


class Backend(Component, Protocol):
    """An agent. It may also have the members of `SpeaksOneApi` and `HasOwnCompressor`, and these.

    With `uses_context_window = True`, the model's window is looked up before the run, and is in
    `settings[options.CONTEXT_WINDOW]` from `open` on if it was found. With `calls_model = False`
    it could not use a model at all, and the model's settings are not read. `speaks_only` names
    the API of an agent that can speak no other, for which a `Translation` may be on by default.
    A `miner_path` is the `path` that miners are told of each of its calls.
    """

    @property
    def needs_model(self) -> bool:
        """If not, it is given one only if one is set."""

    def describe(self, settings: Settings) -> Mapping[str, Any]:
        """Check the settings and return the agent's `version` and any hashes. Start nothing.

        The answer is stored, and a run whose answer has changed is not resumed.
        """

    def open(self, context: Context, sandboxes: Sandboxes) -> AbstractContextManager[Agent]:
        """Install the agent and start what attempts share. Arms that set it up alike share it."""


class Agent(Protocol):
    """A backend's agent, installed and ready for attempts."""

    def prepare(self, task: Task) -> Sequence[Mount]:
        """Get ready for an attempt, off its clock, and name what its sandbox must mount.

        It is also called once before the run begins, where a `UsageError` refuses the run.
        """

    def solve(self, job: Job) -> Ending:
        """Run the agent until it ends or `job.stop` is set."""


class Compressor(Component, Protocol):
    """Runs miners. It may also have the members of `DescribesMiners` and `ReadsProjects`.

    With `is_default = True`, it is used when `--compressor` is not given. With
    `suffixes = (".sed",)`, it runs the files that end so, beside any other compressor.
    """

    def open(
        self, miner: Miner, context: Context
    ) -> AbstractContextManager[Sidecar | ForwardingSidecar]:
        """Check that the miner loads, before any model call.

        It is called once per arm and run, and once in each process of a replay.
        """


class Sidecar(Protocol):
    """One miner, loaded and ready for attempts.

    With `asks_for_services = True`, its requests come with `services`, unless those are off.
    """

    def session(self, folder: Path) -> AbstractContextManager[CompressorSession]:
        """Fresh miner state for one attempt, with its log in `folder`.

        Leaving the block ends a call in progress.
        """


class CompressorSession(Protocol):
    """A miner's state in one attempt. It may also have these two.

    `warnings` join the row's. `sandbox_facts` are those of a sandbox that the miner ran in.
    """

    @property
    def metadata(self) -> Mapping[str, Any]:
        """Plain JSON that is added to the row's `metadata`, such as the log's path.

        It is read after the last call. A key that is taken there is an error.
        """

    def compress(self, request: ModelRequest) -> list[Message]:
        """The messages to send, or `MinerError`. Calls come one at a time."""


class Grader(Component, Protocol):
    """Judges an attempt's work. Tests have no network unless the user gives one.

    It may also have the members of `MayNeedNetwork` and `WarmsUp`.
    """

    @property
    def place(self) -> Literal["fresh", "agent", "host"]:
        """What `Submission.sandbox()` gives.

        `fresh`: a new sandbox, where the grader applies the patch; an empty patch is not graded.
        `agent`: the agent's own, or if that is gone, a new one with the patch applied. Its
        processes have been stopped, unless it is a `Service`. `host`: like `fresh`, for a grader
        that may never ask for it, and that is also given empty patches.
        """

    def check(self, task: Task, settings: Settings) -> None:
        """Raise `UsageError` if the task could never be graded. Quick, and before any spending.

        The runner adds the task's name to the message.
        """

    def grade(self, submission: Submission) -> Evaluation:
        """The verdict on one attempt. A fault in grading is never `resolved=False`."""


class SandboxProvider(Component, Protocol):
    """A kind of sandbox. It may also have these, which are false if they are absent.

    `is_default`: it is used when `--sandbox` is not given. `is_local`: so are its sandboxes, as
    `Sandbox.is_local` says. `can_lock_down`: it obeys `SandboxSpec.locked_down`.
    `runs_services`: it applies `Service.container` and `Execution.user`. `always_has_network`: it
    ignores `SandboxSpec.network`. It may also have the members of `ChecksServices` and
    `StartsEarly`.
    """

    def open(self, context: Context) -> AbstractContextManager[Sandboxes]:
        """Reach the engine. When the block ends, every sandbox that it started is gone."""


class Sandboxes(Protocol):
    """A provider that is open for one run. It may also have the members of `KeepsPrepared`."""

    @property
    def platform(self) -> str:
        """What programs must be built for, in Node's words: `linux-x64`, `darwin-arm64`."""

    def fetch(self, environment: Environment) -> None:
        """Pull or build what `start` needs, once however often it is called."""

    def start(self, spec: SandboxSpec) -> Sandbox:
        """Start a sandbox, fetching first. The runner copies `environment.files` into it."""

    def discard(self, environment: Environment) -> None:
        """Free the disk space of an image that no attempt needs any more."""

    def clean(self) -> Sequence[str]:
        """Remove what dead runs left behind, never a live run's, and name each thing removed."""


class Ledger(Protocol):
    """The run's account of spending, and the host that serves it, by attempt key."""

    def admit(self, key: AttemptKey) -> bool:
        """Note that a model call begins; False, noting nothing, if the run's budget is spent."""

    def charge(self, key: AttemptKey, usage: Usage) -> None:
        """Note how an admitted call ended. One that is never charged counts as unknown."""

    def pin(self, key: AttemptKey, host: str | None) -> str | None:
        """The host that must serve this attempt, if any. The first that is offered holds."""


class Executor(Component, Protocol):
    """Spreads a run's attempts over machines."""

    def open(self, context: Context, ledger: Ledger) -> AbstractContextManager[Workers]:
        """Get the machines ready. Each of them runs its attempts on a `soma_bench.Worker`."""


class Workers(Protocol):
    """An executor's machines, ready for one run.

    It may also have the member of `ExpectsAttempts`.
    """

    def check(self, attempts: Sequence[Attempt]) -> None:
        """Fail before any spending if these attempts could not run."""

    def prefetch(self, task: Task) -> None:
        """A hint that the task comes next. May block; must not raise."""

    def run(self, attempt: Attempt) -> Result:
        """Run one attempt and leave its files in its folder under the run's.

        Raises `InfrastructureError` only if there is no result at all, as when a machine is
        lost or the run was stopped.
        """

    def discard(self, environment: Environment) -> None:
        """No attempt needs this image any more, and the user wants it removed."""


class Reporter(Component, Protocol):
    """Adds to what `soma-bench run` prints at its end. `JudgesRuns` sets the exit code too."""

    def report(self, run: Run, settings: Settings) -> Mapping[str, Any]:
        """Say more about a run that has ended, after its closing table.

        Print to stdout unless `options.JSON` is set. The answer is added to the JSON output.
        """
