"""Running Copilot CLI on one task, and reading how it ended."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from attrs import evolve, frozen

from soma_bench import Completed, Ending, Failure, HookRuns, Job, Mount, Task
from soma_bench.layout import AttemptFolder
from soma_bench_copilot import _options, _settings
from soma_bench_copilot._events import Events
from soma_bench_copilot._install import Installation
from soma_bench_copilot._invocation import Invocation, prompt_for

_COULD_NOT_START = (126, 127)
_NEEDS = "Copilot needs bash, glibc 2.28 or later and libstdc++ in the task's image"

# It fails if there is no log, and prints only the start of each line, since a summary is long.
_LOGGED_EVENTS = """
type=$2
set -- "$1"/session-state/*/events.jsonl
[ -f "$1" ] || exit 1
grep -ho '^{"type":"'"$type"'".\\{0,150\\}' "$@" || [ $? = 1 ]
"""


@frozen
class CopilotAgent:
    """Runs the installed program in each task's own sandbox."""

    invocation: Invocation
    installation: Installation

    def prepare(self, task: Task) -> Sequence[Mount]:
        return self.installation.mounts

    def solve(self, job: Job) -> Ending:
        assert job.model is not None
        prompt = prompt_for(job).encode(errors="replace")
        AttemptFolder(job.folder).prompt.write_bytes(prompt)
        argv = self.invocation.argv(job)
        env = self.invocation.env(job.sandbox, job.model, unpacked=self.installation.unpacked)
        _settings.write_settings(job, env["COPILOT_HOME"])
        metadata = self._metadata(job, argv)

        if self.invocation.output_format == "text":
            done = job.run(argv, env=env, stdin=prompt)
            ending = Ending.of(done, **metadata, agent_steps=None, trajectory_path=None)
            return evolve(
                ending,
                summaries=_count_summaries(job, env),
                if_no_call=_not_started(done, None),
                hook_runs=_hook_runs(job, env),
            )

        trajectory = job.folder / "copilot-trajectory.jsonl"
        with trajectory.open("wb") as file:
            events = Events(file)
            done = job.run(argv, env=env, stdin=prompt, watch=events)
            events.end_line()
        warnings = []
        if events.left_out:
            warnings.append(f"{events.left_out} events were too large for {trajectory.name}.")
        return Ending(
            exit_code=done.exit_code,
            failure=_failure(done, events),
            if_no_call=_not_started(done, events),
            summaries=_count_summaries(job, env),
            hook_runs=_hook_runs(job, env),
            failed_servers=events.failed_servers(job.additions.mcp_servers),
            warnings=tuple(warnings),
            metadata={**metadata, "agent_steps": events.steps, "trajectory_path": str(trajectory)},
        )

    def _metadata(self, job: Job, argv: list[str]) -> dict[str, Any]:
        return {
            **job.facts_of(argv),
            "copilot_version": self.invocation.version,
            "copilot_context_limit": self.invocation.context_limit,
            "copilot_output_format": self.invocation.output_format,
            "args": list(self.invocation.args),
        }


def _count_summaries(job: Job, env: Mapping[str, str]) -> int | None:
    successes = _successes("session.compaction_complete", job, env)
    return None if successes is None else sum(successes)


def _hook_runs(job: Job, env: Mapping[str, str]) -> HookRuns | None:
    successes = _successes("hook.end", job, env) if job.additions.settings.get("hooks") else None
    return None if successes is None else HookRuns(successes.count(True), successes.count(False))


def _successes(event_type: str, job: Job, env: Mapping[str, str]) -> list[bool] | None:
    """Of events that Copilot does not print, but has in its session's log."""
    argv = ["bash", "-c", _LOGGED_EVENTS, "bash", env["COPILOT_HOME"], event_type]
    done = job.sandbox.run(argv, timeout=60)
    if done.exit_code != 0:
        return None
    return [b'"success":false' not in line for line in done.stdout.splitlines()]


def _not_started(done: Completed, events: Events | None) -> Failure:
    """The likely cause, should it turn out that Copilot never called the model."""
    if events and re.search("compaction|prompt budget", f"{events.warning} {events.error}"):
        cause = f"its first request does not fit in {_options.CONTEXT_LIMIT.flag}"
    elif events and events.error:
        message = f"Copilot did not reach the model: {events.error[:400]}"
        return Failure("infrastructure", "run", message, retryable=True)
    else:
        remedy = _NEEDS if done.exit_code in _COULD_NOT_START else f"Check {_options.ARGS.flag}"
        cause = f"{done.complaint().rstrip('.')}. {remedy}"
    return Failure("infrastructure", "run", f"Copilot did not start: {cause}.")


def _failure(done: Completed, events: Events) -> Failure | None:
    """On SIGTERM Copilot exits 0, and during a model call even its closing event says 0."""
    if events.aborted:
        return Failure("agent", "run", "Copilot was interrupted before it finished.")
    if events.result is not None and events.result.get("exitCode") == 0:
        return None
    how = "failed" if events.result else "ended without a result"
    cause = events.error or done.complaint()
    return Failure("agent", "run", f"Copilot {how}: {cause[:400]}")
