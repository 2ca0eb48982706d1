"""What the runner hands to plugins, and what a backend hands back."""

from __future__ import annotations

import functools
import shlex
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from attrs import field, frozen

from soma_bench._model.additions import Additions, HookRuns
from soma_bench._model.findings import Compression, Failure
from soma_bench._model.miner_services import MinerServices
from soma_bench._model.output import Sink, log_to
from soma_bench._model.sandbox import Completed, Sandbox, activated
from soma_bench._model.settings import Settings
from soma_bench._model.sparing import sparing_servers
from soma_bench._model.stop import Stop
from soma_bench._model.tasks import GOLD_ARM, Attempt, Task
from soma_bench._model.usage import Usage
from soma_bench.layout import AttemptFolder

if TYPE_CHECKING:
    from soma_bench._registry import Registry

Wire = str
"""The name of an API that the proxy speaks, such as `chat`, `responses` or `anthropic`."""
Message = dict[str, Any]


@frozen(kw_only=True)
class Context:
    """The run that a plugin is opened for."""

    registry: Registry
    settings: Settings
    run_id: str
    folder: Path
    """The run's output folder on this machine."""
    notify: Callable[[str], None]
    """Shows the user one line of progress."""
    stop: Stop = field(factory=Stop)
    """Set when the run is interrupted, and when it is over."""
    attempts: int | None = None
    """How many attempts the run set out to make, without retries, where that is known."""

    def warn(self, text: str) -> None:
        """Show a warning about the whole run. One about an attempt goes into its row."""
        self.notify(f"Warning: {text}")


@frozen(kw_only=True)
class ModelAccess:
    """How an agent reaches the model: through the proxy, for one attempt."""

    model: str
    token: str = field(repr=False)
    url: str
    """The proxy as the task's sandbox sees it, without `/v1`."""
    port: int
    """The proxy's port on this host, to expose in a sandbox of the backend's own."""
    usage: Callable[[], Usage]
    """What the attempt has used so far."""
    replies: Callable[[], int] = lambda: 0
    """How many whole replies the agent has been given. `usage` also counts the proxy's retries."""
    limit_prompts: Callable[[int], None] = lambda tokens: None
    """Have the proxy answer a prompt of more tokens with the API's error for an overflow.

    It judges what is left after the miner, so an agent that summarises on that error does so
    when it really must.
    """
    waited: Callable[[], float] = lambda: 0.0
    """Seconds that the proxy has spent on retries so far, which no time limit may count."""

    @property
    def env(self) -> dict[str, str]:
        """The variables that the OpenAI and Anthropic SDKs read, and the model's name."""
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": self.token,
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": self.token,
            "SOMA_MODEL": self.model,
        }

    @property
    def no_proxy(self) -> dict[str, str]:
        """The variables that keep model calls away from a web proxy that the image names."""
        host = self.url.partition("//")[2].rpartition(":")[0]
        return dict.fromkeys(("NO_PROXY", "no_proxy"), f"{host},localhost")


@frozen(kw_only=True)
class Job:
    """One attempt, ready for its agent."""

    attempt: Attempt
    prompt: str
    """The task's text. It is already saved as `prompt.txt`; save over it if you add to it."""
    sandbox: Sandbox
    model: ModelAccess | None
    """None if no model is set, which only a backend with `needs_model = False` sees."""
    folder: Path
    """The attempt's folder, for logs and transcripts."""
    timeout: float
    """For information: the runner enforces it through `stop`."""
    stop: Stop
    """Set at the time limit, a budget, a miner's fault or an interrupt. Return promptly."""
    additions: Additions = field(factory=Additions)
    """What the user adds to the agent, with its paths as this sandbox has them."""

    @property
    def task(self) -> Task:
        """The attempt's task."""
        return self.attempt.task

    @property
    def session_id(self) -> str:
        """A UUID for the agent's session. It may reach the model, so all arms get the same."""
        name = f"soma-bench:{self.task.benchmark_id!a}:{self.attempt.repetition}"
        return str(uuid.UUID(bytes=uuid.uuid5(uuid.NAMESPACE_URL, name).bytes, version=4))

    def facts_of(self, argv: Sequence[str]) -> dict[str, Any]:
        """For `Ending.metadata`: how `run` started the agent, and the files that it wrote."""
        files = AttemptFolder(self.folder)
        return {
            "session_id": self.session_id,
            "command": list(argv),
            "cwd": self.sandbox.workdir,
            "command_path": str(files.command),
            "stdout_log": str(files.stdout),
            "stderr_log": str(files.stderr),
        }

    def run(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        stdin: bytes = b"",
        watch: Sink | None = None,
    ) -> Completed:
        """Run the agent in the repository, with the task's tools active, until it ends or `stop`.

        Writes `command.txt`, `stdout.log` and `stderr.log`. `watch` sees all of stdout as it
        comes. The result's `stderr` holds the last few kB, for an error message.
        """
        files, command = AttemptFolder(self.folder), shlex.join(argv) + "\n"
        files.command.write_bytes(command.encode(errors="backslashreplace"))
        env = {**(env or {}), **self.additions.variables}
        last_words = bytearray()
        with log_to(files.stdout) as out, log_to(files.stderr) as err:

            def stdout(chunk: bytes) -> None:
                out(chunk)
                if watch:
                    watch(chunk)

            def stderr(chunk: bytes) -> None:
                err(chunk)
                last_words[:] = (last_words + chunk)[-4096:]

            run = functools.partial(
                self.sandbox.run, env=env, stdin=stdin, stdout=stdout, stderr=stderr
            )
            wrapped = activated(self.task.environment, argv)
            if self.task.environment.service:
                exit_code = self._run_sparing_servers(run, wrapped)
            else:
                exit_code = run(wrapped, stop=self.stop).exit_code
        return Completed(exit_code, stderr=bytes(last_words), stdout_dropped=out.dropped)

    def _run_sparing_servers(self, run: Callable[..., Completed], argv: list[str]) -> int | None:
        kill, is_agent = Stop(), self.attempt.arm.backend != GOLD_ARM.backend
        with sparing_servers(
            self.sandbox, argv, ending=self.stop, kill=kill, is_agent=is_agent
        ) as wrapped:
            done = run(wrapped, stop=kill)
        return None if self.stop.is_set() else done.exit_code


@frozen(kw_only=True)
class Ending:
    """How the agent ended. What the runner saw (limits, provider faults) wins over `failure`."""

    exit_code: int | None = None
    failure: Failure | None = None
    compression: Compression | None = None
    """Only from a backend that ran a compressor inside the agent, out of the proxy's sight."""
    summaries: int | None = None
    """How often the agent summarised its own history, if the backend can tell."""
    hook_runs: HookRuns | None = None
    """If the user's settings have hooks, and the backend can tell how they ran."""
    failed_servers: tuple[str, ...] = ()
    """The MCP servers that the agent could not connect to."""
    agent_setup: int | None = None
    """The revision of how the backend configures its agent. Arms that differ in it are unlike."""
    bypassed_proxy: bool = False
    """The agent may have called a model by another way, so its usage is unknown and not 0."""
    if_no_call: Failure | None = None
    """What the row says if the agent never called the model, where the backend knows the cause or
    a remedy. It holds even without `needs_model`. Its kind is `infrastructure`."""
    output_cap_flag: str | None = None
    """The flag behind the limit on a reply's length, if the backend set one for the agent.

    An attempt that ends on that limit is then no verdict on the agent.
    """
    warnings: tuple[str, ...] = ()
    """Added to the row's warnings."""
    metadata: Mapping[str, Any] = field(factory=dict)
    """Plain JSON that is added to the row's `metadata`. A key that is taken there is an error."""

    @classmethod
    def of(cls, done: Completed, **metadata: Any) -> Ending:
        """The ending of an agent whose exit code tells whether it succeeded."""
        message = f"The agent ended with {done.complaint()}"
        failure = None if done.exit_code == 0 else Failure("agent", "run", message)
        return cls(exit_code=done.exit_code, failure=failure, metadata=metadata)


@frozen(kw_only=True)
class Submission:
    """One attempt's work, ready for its grader."""

    attempt: Attempt
    patch: bytes | None = field(repr=False)
    """None if the sandbox had no git to capture one with."""
    outputs: Mapping[str, bytes] = field(repr=False)
    """Those of the task's `outputs` that the agent wrote."""
    failure: Failure | None
    """How the agent failed, if it did. Its work is graded all the same."""
    sandbox: Callable[[], Sandbox]
    """The sandbox that `Grader.place` asks for, started on first use. The runner removes it."""
    new_sandbox: Callable[[], Sandbox]
    """Starts one more fresh sandbox each time. The runner removes these too."""
    folder: Path
    """`patch-eval` in the attempt's folder, for evidence."""
    timeout: float
    """Seconds that the tests may take."""
    context: Context
    network: str | None = None
    """The network that the tests' sandbox has joined."""
    solution: Callable[[], bytes] = bytes
    """The task's own solution as a patch, or nothing. A script is run once to make it."""

    @property
    def task(self) -> Task:
        """The attempt's task."""
        return self.attempt.task


@frozen(kw_only=True)
class ModelRequest:
    """The part of a model call that a compression sidecar sees."""

    wire: Wire
    """The API whose form `messages` have: `chat` for a Chat view of another API's call."""
    provider_wire: Wire | None = None
    """The API whose form `restore` gives. None stands for `wire`."""
    path: str
    """The route as a miner is told it: `/chat/completions`, `/messages` or the backend's own."""
    messages: list[Message] = field(repr=False)
    """Without those that `--protect` hides. Do not change them in place."""
    restore: Callable[[list[Message]], list[Message]] = field(default=list, repr=False, eq=False)
    """What the provider would be sent for an answer, for a compressor that checks its own."""
    task: str | None = field(default=None, repr=False)
    """The text of the task's message. `protection` fills it in, as it hides that message."""
    services: MinerServices | None = field(default=None, repr=False, eq=False)
    """None if they are off."""
