"""Running the agent that a ROCK YAML file describes."""

from __future__ import annotations

import re
import shlex
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from attrs import evolve, frozen

from soma_bench import (
    Completed,
    Ending,
    Failure,
    Job,
    Mount,
    Stop,
    Task,
)
from soma_bench_rock._agent_file import AgentFile
from soma_bench_rock._install import install

_COULD_NOT_START = (126, 127)


@frozen
class YamlAgent:
    """It is installed anew in each attempt's sandbox, within the attempt's time."""

    file: AgentFile
    pip_variables: Mapping[str, str]

    def prepare(self, task: Task) -> Sequence[Mount]:
        return ()

    def solve(self, job: Job) -> Ending:
        assert job.model is not None
        config = self.file.config
        proxy = job.model.env
        env = {name: _filled(text, proxy) for name, text in config.env.items()}
        installed = install(job, config.model_copy(update={"env": env}), self.pip_variables)
        if installed is None:
            return Ending()
        done, timed_out = self._run(job, _command(installed, job.prompt), env | proxy)
        if timed_out:
            message = f"The agent reached agent_run_timeout, {config.agent_run_timeout} s."
            return Ending(failure=Failure("budget", "run", message, "agent_run_timeout"))
        if done.exit_code in _COULD_NOT_START:
            message = f"The run_cmd of {self.file.path} could not start ({done.complaint()})."
            return evolve(Ending.of(done), if_no_call=Failure("infrastructure", "run", message))
        usage = job.model.usage()
        if usage.calls + usage.failed_calls:
            return Ending.of(done)
        # Unlike our own agents, this one may have another way to a model.
        warning = (
            "No model call came through the proxy, so the usage is unknown. Check "
            "that the agent uses ${OPENAI_BASE_URL}, and that the sandbox can reach it."
        )
        return evolve(Ending.of(done), bypassed_proxy=True, warnings=(warning,))

    def _run(self, job: Job, command: str, env: Mapping[str, str]) -> tuple[Completed, bool]:
        """Also says whether the file's own time limit fired. ROCK's default one never does."""
        config = self.file.config
        stop = Stop()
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
    """With each `${NAME}` of these variables replaced. Others are left for the shell."""
    return re.sub(r"\$\{(\w+)\}", lambda found: variables.get(found[1], found[0]), text)


def _command(installed: Any, prompt: str) -> str:
    """The shell command that the SDK would run, in the folder where it would run it."""
    config = installed.config
    runtime = installed.runtime_env
    command: str = installed.deploy.format(
        config.run_cmd, prompt=shlex.quote(prompt), bin_dir=runtime.bin_dir
    )
    if not config.skip_wrap_run_cmd:
        command = runtime.wrapped_cmd(command)
    folder = config.project_path
    if not folder and config.use_deploy_working_dir_as_fallback:
        folder = installed.deploy.working_dir
    if folder:
        return f"mkdir -p {shlex.quote(folder)} && cd {shlex.quote(folder)} || exit 126\n{command}"
    return command
