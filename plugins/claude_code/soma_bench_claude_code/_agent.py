"""Running Claude Code on one task, and reading how it ended."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

from attrs import evolve, field, frozen

from soma_bench import Completed, Ending, Failure, Job, Mount, Task, options
from soma_bench.layout import AttemptFolder
from soma_bench_claude_code import _options
from soma_bench_claude_code._events import Events
from soma_bench_claude_code._home import Home
from soma_bench_claude_code._install import Installation
from soma_bench_claude_code._invocation import SETUP_REVISION, Invocation, as_input, prompt_for

_TRAJECTORY = "claude-code-trajectory.jsonl"
_LONGEST_ERROR = 400
_COULD_NOT_START = (126, 127)
_NEEDS = "Claude Code needs bash, and glibc 2.26 or later or musl, in the task's image."
# It prints this for any model that it does not know, which is never why it failed.
_MODEL_NOTICE = re.compile(rb"\[claude-code:unrecognized_model\].*")


@frozen
class _Exit:
    """How a run ended, in the SOMA network's codes."""

    code: int | None
    """0 is clean, 1 an error result and 2 no result. None if we stopped it."""
    error: str | None = None
    details: dict[str, Any] = field(factory=dict)


@frozen
class ClaudeCodeAgent:
    """Runs the installed program in each task's own sandbox."""

    invocation: Invocation
    installation: Installation

    def prepare(self, task: Task) -> Sequence[Mount]:
        return self.installation.mounts

    def solve(self, job: Job) -> Ending:
        assert job.model is not None
        prompt, home, started = prompt_for(job), Home(job, job.model), time.monotonic()
        AttemptFolder(job.folder).prompt.write_bytes(prompt.encode())
        home.create()
        program = self.installation.program_in(job.sandbox)
        argv = [*home.launcher, program, *self.invocation.args(job), *home.arguments]
        env = home.variables(self.invocation.limits())

        with (job.folder / _TRAJECTORY).open("wb") as file:
            events = Events(file)
            events.add(type="runner.start", **self._start(job), prompt_chars=len(prompt))
            done = job.run(argv, env=env, stdin=as_input(prompt), watch=events)
            events.end_line()
            ended = _exit_of(done, events.result)
            if ended.error:
                events.add(type="runner.error", error=ended.error, **ended.details)
            seconds = round(time.monotonic() - started, 3)
            events.add(type="runner.end", exit_code=ended.code, duration_seconds=seconds)
        return Ending(
            exit_code=ended.code,
            failure=Failure("agent", "run", ended.error) if ended.error else None,
            if_no_call=_not_started(done, ended),
            summaries=events.summaries,
            hook_runs=events.hook_runs if job.additions.settings.get("hooks") else None,
            failed_servers=events.failed_servers,
            agent_setup=SETUP_REVISION,
            output_cap_flag=options.CONTEXT_WINDOW.flag if self.invocation.output_cap else None,
            warnings=tuple(_warnings(events)),
            metadata=self._metadata(job, argv, events),
        )

    def _start(self, job: Job) -> dict[str, Any]:
        assert job.model is not None
        return {
            "cwd": job.sandbox.workdir,
            "model": job.model.model,
            "permission_mode": self.invocation.permission_mode,
            "max_turns": self.invocation.max_turns,
            "disallowed_tools": self.invocation.denied_tools(job.sandbox),
        }

    def _metadata(self, job: Job, argv: list[str], events: Events) -> dict[str, Any]:
        assert job.model is not None
        return {
            **job.facts_of(argv),
            "trajectory_path": str(job.folder / _TRAJECTORY),
            "agent_steps": events.steps,
            "sdk_token_usage": events.own_usage,
            "claude_code_version": self.invocation.version,
            "anthropic_base_url": job.model.url,
            "anthropic_model": job.model.model,
            "permission_mode": self.invocation.permission_mode,
            "permission_denials": events.denied_tools,
            "max_turns": self.invocation.max_turns,
            "disallowed_tools": self.invocation.disallowed_tools,
        }


def _exit_of(done: Completed, result: dict[str, Any] | None) -> _Exit:
    """A result's `subtype` is `success` even after an error of the API; `is_error` tells."""
    if done.exit_code is None:
        return _Exit(None, "Claude Code was stopped before it finished.")
    if result and result.get("is_error"):
        said = "; ".join(map(str, result.get("errors") or ())) or result.get("result")
        names = ("subtype", "terminal_reason", "api_error_status")
        details = {"error_class": "ResultError"} | {name: result.get(name) for name in names}
        return _Exit(1, _one_line(f"Claude Code failed: {said or result.get('subtype')}"), details)
    if result and done.exit_code == 0:
        return _Exit(0)
    how = "failed" if result else "ended without a result"
    complaint = evolve(done, stderr=_MODEL_NOTICE.sub(b"", done.stderr)).complaint()
    error = _one_line(f"Claude Code {how}: {complaint}")
    return _Exit(2, error, {"error_class": "ProcessError"})


def _one_line(text: str) -> str:
    return " ".join(text.split())[:_LONGEST_ERROR]


def _not_started(done: Completed, ended: _Exit) -> Failure:
    """The likely cause, should it turn out that Claude Code never called the model."""
    cause = (ended.error or "Claude Code ended by itself").rstrip(".")
    remedy = _NEEDS if done.exit_code in _COULD_NOT_START else f"See {_TRAJECTORY}."
    return Failure("infrastructure", "run", f"{cause}. It had not called the model. {remedy}")


def _warnings(events: Events) -> Iterator[str]:
    if events.left_out:
        yield f"{events.left_out} events were too large for {_TRAJECTORY}."
    if denied := events.denied_tools:
        yield (
            f"Claude Code denied {len(denied)} call(s) of {', '.join(sorted(set(denied)))}. See "
            f"{_options.PERMISSION_MODE.flag} and {_options.DISALLOWED_TOOLS.flag}."
        )
