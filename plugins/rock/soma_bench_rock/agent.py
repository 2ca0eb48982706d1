"""Installing an agent with ROCK's own installer, and running it."""

from __future__ import annotations

import asyncio
import re
import shlex
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from soma_bench import (
    Completed,
    Ending,
    Failure,
    InfrastructureError,
    Job,
    Mount,
    Stop,
    Task,
    log_to,
)
from soma_bench_rock import sdk
from soma_bench_rock.agent_file import AgentFile

_COULD_NOT_START = (126, 127)


@frozen
class YamlAgent:
    file: AgentFile

    def prepare(self, task: Task) -> Sequence[Mount]:
        return ()

    def solve(self, job: Job) -> Ending:
        assert job.model is not None
        config, proxy = self.file.config, job.model.env
        env = {name: _filled(text, proxy) for name, text in config.env.items()}
        try:
            with log_to(job.folder / "install.log") as log:
                installed = sdk.RockAgent(_InstallTarget(job, proxy, log))
                asyncio.run(installed.install(config.model_copy(update={"env": env})))
        except _Stopped:
            return Ending()
        except _InstallFailed as failed:
            raise failed.error from None
        except (ValueError, OSError) as error:
            raise InfrastructureError(f"ROCK could not install the agent: {error}", False) from None
        done, late = self._run(job, _command(installed, job.prompt), env | proxy)
        if late:
            message = f"The agent reached agent_run_timeout, {config.agent_run_timeout} s."
            return Ending(failure=Failure("budget", "run", message, "agent_run_timeout"))
        usage = job.model.usage()
        if usage.calls + usage.failed_calls:
            return Ending.of(done)
        if done.exit_code in _COULD_NOT_START:
            message = f"The run_cmd of {self.file.path} could not start ({done.complaint()})."
            raise InfrastructureError(message, retryable=False)
        warning = (
            "No model call came through the proxy, so the usage is unknown. Check "
            "that the agent uses ${OPENAI_BASE_URL}, and that the sandbox can reach it."
        )
        return evolve(Ending.of(done), bypassed_proxy=True, warnings=(warning,))

    def _run(self, job: Job, command: str, env: Mapping[str, str]) -> tuple[Completed, bool]:
        """Also says whether the file's own time limit fired. ROCK's default one never does."""
        config, stop = self.file.config, Stop()
        timer = threading.Timer(config.agent_run_timeout, stop.set)
        if "agent_run_timeout" in config.model_fields_set:
            timer.start()
        try:
            with job.stop.calling(stop.set):
                done = evolve(job, stop=stop).run(["bash", "-c", command], env=env)
        finally:
            timer.cancel()
        return done, done.exit_code is None and not job.stop.is_set()


def _filled(text: str, variables: Mapping[str, str]) -> str:
    return re.sub(r"\$\{(\w+)\}", lambda found: variables.get(found[1], found[0]), text)


def _command(installed: Any, prompt: str) -> str:
    config, runtime = installed.config, installed.runtime_env
    command: str = installed.deploy.format(
        config.run_cmd, prompt=shlex.quote(prompt), bin_dir=runtime.bin_dir
    )
    if not config.skip_wrap_run_cmd:
        command = runtime.wrapped_cmd(command)
    fallback = installed.deploy.working_dir if config.use_deploy_working_dir_as_fallback else None
    if folder := config.project_path or fallback:
        return f"mkdir -p {shlex.quote(folder)} && cd {shlex.quote(folder)} || exit 126\n{command}"
    return command


class _Stopped(BaseException):
    """Not an `Exception`, which the SDK would catch, sleep on and try again."""


class _InstallFailed(BaseException):
    def __init__(self, error: InfrastructureError) -> None:
        self.error = error


class _InstallTarget:
    """The attempt's sandbox, with the methods that the SDK's installer calls on its own kind.

    The SDK's own never notice that a step failed, and wait up to ten seconds after each.
    A sandbox is called in a thread, since it may need an event loop of its own.
    """

    model_service = None

    def __init__(self, job: Job, proxy: Mapping[str, str], log: Any) -> None:
        self.sandbox_id = job.sandbox.id
        self.runtime_envs: dict[str, Any] = {}
        self.fs = self
        self.deploy = sdk.Deploy(self)
        self._job = job
        self._proxy = proxy
        self._log = log
        self._sessions: dict[str | None, Mapping[str, str]] = {}

    async def create_session(self, request: Any) -> None:
        self._sessions[request.session] = request.env or {}

    async def upload_dir(self, source_dir: str, target_dir: str) -> Any:
        await asyncio.to_thread(self._job.sandbox.upload, Path(source_dir), target_dir)
        return sdk.Observation(exit_code=0)

    async def upload_by_path(self, source_path: str, target_path: str) -> None:
        content = Path(source_path).read_bytes()
        await asyncio.to_thread(self._job.sandbox.write, target_path, content)

    async def arun(
        self, cmd: str, session: str | None = None, wait_timeout: float = 300, **_: object
    ) -> Any:
        # The SDK looks for its runtime in the working folder, and means PATH.
        cmd = re.sub(r"test -x (python|node)'$", r"command -v \1'", cmd)
        self._log(f"$ {cmd}\n".encode(errors="replace"))
        try:
            done = await asyncio.to_thread(
                self._job.sandbox.run,
                ["bash", "-c", cmd],
                env={**self._sessions.get(session, {}), **self._proxy},
                merge_output=True,
                timeout=wait_timeout,
                stop=self._job.stop,
            )
        except InfrastructureError as error:
            raise _InstallFailed(error) from None
        self._log(done.stdout)
        if self._job.stop.is_set():
            raise _Stopped
        if done.exit_code != 0:
            cause = (
                f"took over {wait_timeout:g} s" if done.timed_out else f"gave {done.complaint()}"
            )
            message = f"Installing the agent failed: `{cmd[:300]}` {cause}. See install.log."
            raise _InstallFailed(InfrastructureError(message))
        return sdk.Observation(exit_code=0)
