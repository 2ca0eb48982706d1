"""The objects that hooks register. Each is a plain class; none needs a base class.

Methods report what the user must change as `UsageError` and broken machinery as
`InfrastructureError`. Objects that `open` yields are called from several threads at once.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from attrs import field, frozen

from soma_bench._model.results import Evaluation, Result, Usage
from soma_bench._model.sandbox import Mount, Sandbox, SandboxSpec
from soma_bench._model.settings import Option, Settings
from soma_bench._model.tasks import Attempt, Environment, Miner, Task
from soma_bench._model.work import Context, Ending, Job, Message, ModelRequest, Submission

if TYPE_CHECKING:
    from soma_bench._model.registry import Registry
    from soma_bench._run.stored import Run

Kind = Literal["source", "backend", "compressor", "grader", "sandbox", "executor", "reporter"]


class Component(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def summary(self) -> str:
        """One line for `soma-bench plugins`."""

    @property
    def options(self) -> Sequence[Option[Any]]:
        """They appear in the `--help` of every command that uses this kind of component."""


class Source(Component, Protocol):
    def confidence(self, location: Path | str, settings: Settings) -> int:
        """How sure the source is that it can read a `--tasks` path or a `--benchmark` name.

        0 is no, 1 a last resort, 2 a known kind of file, 3 its very own format. Judge a path by
        its content, quickly. The surest source loads it.
        """

    def load(self, location: Path | str, settings: Settings) -> Sequence[Task]:
        """Every task there, in order. Report all faults at once with `files.Problems`."""


class Backend(Component, Protocol):
    """An agent. Two more members are optional.

    With `uses_context_window = True`, the model's window is looked up before the run, and is in
    `settings[options.CONTEXT_WINDOW]` from `open` on if it was found. `wire(settings)` names the
    API that the agent will speak, so that an arm whose miner would see no call is refused.
    """

    @property
    def needs_model(self) -> bool:
        """If not, it is given one only if one is set. A backend that could not use one at all
        also has the attribute `calls_model = False`, and the model's settings are not read.
        """

    def describe(self, settings: Settings) -> Mapping[str, Any]:
        """Check the settings and return the agent's `version` and any hashes. Start nothing.

        The answer is stored, and a run whose answer has changed is not resumed. An agent
        with a compressor of its own switched on gives `"plugin": {"name": ..., "off": {...}}`:
        the arm takes that name, and `--baseline` adds an arm with the options under `off`.
        """

    def open(self, context: Context, sandboxes: Sandboxes) -> AbstractContextManager[Agent]:
        """Install the agent and start whatever all attempts share. Called once a run."""


class Agent(Protocol):
    def prepare(self, task: Task) -> Sequence[Mount]:
        """Get ready for an attempt, off its clock, and name what its sandbox must mount.

        It is also called once before the run begins, where a `UsageError` refuses the run.
        """

    def solve(self, job: Job) -> Ending:
        """Run the agent until it ends or `job.stop` is set."""


class Compressor(Component, Protocol):
    """Runs miners. It may also have `describe(miner, settings)`.

    That gives `files` and `variables`: a hash, by name, of whatever else decides what the miner
    does. A run in which one has changed is not resumed.
    """

    def open(self, miner: Miner, context: Context) -> AbstractContextManager[Sidecar]:
        """Check that the miner loads, before any model call. Called once per arm and run."""


class Sidecar(Protocol):
    def session(self, folder: Path) -> AbstractContextManager[CompressorSession]:
        """Fresh miner state for one attempt, with its log in `folder`.

        Leaving the block ends a call in progress.
        """


class CompressorSession(Protocol):
    @property
    def metadata(self) -> Mapping[str, Any]:
        """Plain JSON that is added to the row's `metadata`, such as the log's path.

        It is read after the last call. A list under `warnings` joins the row's warnings.
        """

    def compress(self, request: ModelRequest) -> list[Message]:
        """The messages to send, or `MinerError`. Calls come one at a time."""


class Grader(Component, Protocol):
    """Judges an attempt's work. Tests have no network unless the user gives one.

    A grader whose benchmark gives them one also has `needs_network(task)`. Its tests then get a
    network if that is true, or after they have missed one (`Evaluation.doubt`).
    """

    @property
    def place(self) -> Literal["fresh", "agent", "host"]:
        """What `Submission.sandbox()` gives.

        `fresh`: a new sandbox, where the grader applies the patch; an empty patch is not graded.
        `agent`: the agent's own with its processes stopped, or if that is gone, a new one with
        the patch applied. `host`: like `fresh`, for a grader that may never ask for it, and
        that is also given empty patches.
        """

    def check(self, task: Task, settings: Settings) -> None:
        """Raise `UsageError` if the task could never be graded. Quick, and before any spending."""

    def grade(self, submission: Submission) -> Evaluation: ...


class SandboxProvider(Component, Protocol):
    def open(self, context: Context) -> AbstractContextManager[Sandboxes]:
        """Reach the engine. When the block ends, every sandbox that it started is gone."""


class Sandboxes(Protocol):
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

    def admit(self, key: tuple[str, str, int]) -> bool:
        """Note that a model call begins; False, noting nothing, if the run's budget is spent."""

    def charge(self, key: tuple[str, str, int], usage: Usage) -> None:
        """Note how an admitted call ended. One that is never charged counts as unknown."""

    def pin(self, key: tuple[str, str, int], host: str | None) -> str | None:
        """The host that must serve this attempt, if any. The first that is offered holds."""


class Executor(Component, Protocol):
    def open(self, context: Context, ledger: Ledger) -> AbstractContextManager[Workers]:
        """Get the machines ready. Each of them runs its attempts on a `soma_bench.Worker`."""


class Workers(Protocol):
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
    def report(self, run: Run, settings: Settings) -> Mapping[str, Any]:
        """Say more about a run that has ended, after its closing table.

        Print to stdout unless `options.JSON` is set. The answer is added to the JSON output.
        """


@frozen
class NamedMiner:
    """A miner that `--miner NAME` finds."""

    name: str
    path: Path
    summary: str


@frozen
class Command:
    """A command of `soma-bench`. A name with a space, such as `miner check`, makes a group."""

    name: str
    summary: str
    run: Callable[[Registry, Settings], int]
    """Returns the exit code. Progress goes to stderr and results to stdout."""
    options: Sequence[Option[Any]] = ()
    uses: Sequence[Kind] = field(default=(), kw_only=True)
    """The kinds of component whose options the command also takes."""
    hidden: bool = field(default=False, kw_only=True)
