"""Running Codex on one task, and reading how it ended."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from attrs import field, frozen

from soma_bench import Completed, Ending, Failure, HookRuns, Job, Mount, Task, files
from soma_bench.layout import AttemptFolder
from soma_bench_codex._catalogue import Catalogue
from soma_bench_codex._config import TOKEN_VARIABLE, Table, config_for
from soma_bench_codex._events import Events
from soma_bench_codex._home import Home
from soma_bench_codex._hooks import command_hooks, read_log
from soma_bench_codex._install import PROGRAM
from soma_bench_codex._invocation import (
    SETUP_REVISION,
    Invocation,
    args_for,
    has_network,
    prompt_for,
)
from soma_bench_codex._refusals import refusal_in

_TRAJECTORY = "codex-trajectory.jsonl"
_LONGEST_ERROR = 700
_LAST_WORDS = re.compile(r"^Error: (.*)", re.MULTILINE | re.DOTALL)


@frozen
class CodexAgent:
    """Runs the installed program in each task's own sandbox."""

    invocation: Invocation
    mount: Mount
    catalogue: Catalogue = field(factory=Catalogue)

    def prepare(self, task: Task) -> Sequence[Mount]:
        return (self.mount,)

    def solve(self, job: Job) -> Ending:
        assert job.model is not None
        prompt = prompt_for(job)
        AttemptFolder(job.folder).prompt.write_bytes(prompt)
        home = Home(job, f"{job.sandbox.path(self.mount.target)}/{PROGRAM}")
        config = config_for(job.model, job.additions, has_network=has_network(job.sandbox))
        home.create(self._window_settings(job, home) | config)
        argv = [*home.launcher, *args_for(job)]
        env = {TOKEN_VARIABLE: job.model.token, **job.model.no_proxy}

        with (job.folder / _TRAJECTORY).open("wb") as file:
            events = Events(file)
            done = job.run(argv, env=env, stdin=prompt, watch=events)
            events.end_line()
            hook_runs = _hook_runs(home, events)
        error = _error_of(done, events)
        refusal = refusal_in(done)  # no other attempt would do better
        return Ending(
            exit_code=done.exit_code,
            failure=Failure("agent", "run", error) if error else None,
            if_no_call=Failure("infrastructure", "run", refusal, fatal=True) if refusal else None,
            summaries=home.count_summaries(events.thread_id) if events.thread_id else None,
            hook_runs=hook_runs,
            agent_setup=SETUP_REVISION,
            warnings=tuple(_warnings(events)),
            metadata={
                **job.facts_of(argv),
                "trajectory_path": str(job.folder / _TRAJECTORY),
                "agent_steps": job.model.replies(),
                "codex_version": self.invocation.version,
                "codex_thread_id": events.thread_id,
            },
        )

    def _window_settings(self, job: Job, home: Home) -> Table:
        assert job.model is not None
        window = self.invocation.context_window
        if window is None:
            return {}
        settings: Table = {"model_context_window": window}
        if catalogue := self.catalogue.widened(job.sandbox, home.program, job.model.model, window):
            settings["model_catalog_json"] = home.write("models.json", catalogue)
        return settings


def _error_of(done: Completed, events: Events) -> str | None:
    if done.exit_code is None:
        return "Codex was stopped before it finished."
    if done.exit_code == 0 and events.has_completed:
        return None
    if events.error:
        error = f"Codex failed: {events.error}"
    elif last_words := _LAST_WORDS.search(done.stderr.decode(errors="replace")):
        error = f"Codex failed: {last_words[1]}"
    else:
        error = f"Codex ended without finishing its turn, with {done.complaint()}"
    return " ".join(error.split())[:_LONGEST_ERROR]


def _hook_runs(home: Home, events: Events) -> HookRuns | None:
    """The errors of those that failed join the trajectory."""
    if not any(command_hooks(home.job.additions.settings)):
        return None
    runs, errors = read_log(home.read_hooks_log())
    for error in errors:
        events.keep(files.dumps({"type": "hook.failed", "message": error}))
    return runs


def _warnings(events: Events) -> Iterator[str]:
    if events.left_out:
        yield f"{events.left_out} events were too large for {_TRAJECTORY}."
