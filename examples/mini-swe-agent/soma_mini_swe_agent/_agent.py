"""mini-swe-agent, with the proxy as its model's endpoint and the sandbox as its environment."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import litellm
import openai
from minisweagent.agents.default import DefaultAgent
from minisweagent.config import builtin_config_dir, get_config_from_spec
from minisweagent.environments.local import LocalEnvironment
from minisweagent.exceptions import UserInterruption
from minisweagent.models.litellm_model import LitellmModel

from soma_bench import Ending, Failure, Job, Mount, Task, activated

litellm.suppress_debug_info = True  # it would go to stdout, which is for results
CONFIG = get_config_from_spec(builtin_config_dir / "mini.yaml")


@dataclass
class Mini:
    """The `Agent`: it runs mini-swe-agent's own loop in the attempt's thread."""

    command_timeout: float

    def prepare(self, task: Task) -> Sequence[Mount]:
        return ()

    def solve(self, job: Job) -> Ending:
        shell = SandboxShell(job, self.command_timeout)
        # The runner keeps the limits on calls, cost and time.
        own = {"cost_limit": 0, "output_path": job.folder / "mini.traj.json"}
        agent = DefaultAgent(ProxiedModel(job), shell, **CONFIG["agent"] | own)
        try:
            status = agent.run(job.prompt)["exit_status"]
        except openai.OpenAIError as error:  # the proxy saw it too, and knows whose fault it was
            status = str(error)
        failure = None
        if status != "Submitted":
            failure = Failure("agent", "run", f"mini-swe-agent ended with {status}")
        return Ending(failure=failure, summaries=0)  # it never summarises its history


class ProxiedModel(LitellmModel):
    """Calls the proxy with the attempt's token, until the attempt is stopped."""

    # Any other error would be tried again, with long pauses.
    abort_exceptions = [*LitellmModel.abort_exceptions, litellm.BadRequestError, UserInterruption]  # noqa: RUF012

    def __init__(self, job: Job) -> None:
        assert job.model
        config = {**CONFIG["model"], "cost_tracking": "ignore_errors"}
        super().__init__(model_name=f"openai/{job.model.model}", **config)
        self._stop = job.stop
        # This loop runs outside the sandbox, so it takes the proxy's port, not `job.model.url`.
        url = f"http://127.0.0.1:{job.model.port}/v1"
        self._endpoint = {"api_base": url, "api_key": job.model.token}

    def _query(self, messages: list[dict[str, str]], **kwargs: Any) -> Any:
        if self._stop.is_set():
            raise UserInterruption({"role": "exit", "extra": {"exit_status": "Stopped"}})
        return super()._query(messages, **kwargs, **self._endpoint)


class SandboxShell(LocalEnvironment):
    """Runs the agent's commands in the task's sandbox, and not on this machine."""

    def __init__(self, job: Job, timeout: float) -> None:
        super().__init__(**CONFIG["environment"])
        self._job = job
        self._timeout = timeout

    def execute(self, action: dict[str, Any], cwd: str = "", **_: Any) -> dict[str, Any]:
        done = self._job.sandbox.run(
            activated(self._job.task.environment, ["bash", "-c", action["command"]]),
            env=self.config.env,
            merge_output=True,
            timeout=self._timeout,
            stop=self._job.stop,
        )
        output = {
            "output": done.stdout.decode(errors="replace"),
            "returncode": -1 if done.exit_code is None else done.exit_code,
            "exception_info": f"Timed out after {self._timeout:g} s." if done.timed_out else "",
        }
        self._check_finished(output)
        return output

    def get_template_vars(self, **kwargs: Any) -> dict[str, Any]:
        """The sandbox's system, and none of this machine's variables."""
        system, machine = self._job.sandbox.run(["uname", "-sm"]).stdout.decode().split()
        return {"system": system, "machine": machine, "release": "", "version": ""}
