"""Writing the row before the SOMA network's service kills `benchmark-solve`.

The kill comes a grace period after the agent's time limit, counted from the command's start.
The runner's own clock counts neither the set-up nor the waits for the provider.
"""

from __future__ import annotations

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from soma_bench import Failure, Plan, Result, Run, Settings, Usage, layout, load_run, options
from soma_bench.files import json_lines, write_atomically
from soma_bench.own_files import OwnFiles
from soma_bench_classic import _gateway, _options
from soma_bench_classic._printing import pretty


class TooLate(KeyboardInterrupt):
    """As an interrupt, it makes the runner stop all that it has started."""


def with_deadline(settings: Settings) -> Settings:
    """If the service started us, the agent ends halfway through the grace period at the latest."""
    if not _gateway.run_id(settings) or settings[_options.AGENT_TIMEOUT] <= 0:
        return settings
    seconds = settings[_options.AGENT_TIMEOUT] + max(settings[_options.GRACE], 0) / 2
    return settings.override({options.DEADLINE: time.time() + seconds})


@contextmanager
def last_call(settings: Settings) -> Iterator[None]:
    """Raise `TooLate` in a block that is still going at three quarters of the grace period."""
    deadline = settings[options.DEADLINE]
    if deadline is None or settings[options.GRADE]:  # tests take long, and the service runs none
        yield
        return

    def interrupt(*_: object) -> None:
        raise TooLate

    previous = signal.signal(signal.SIGALRM, interrupt)
    seconds = deadline + settings[_options.GRACE] / 4 - time.time()
    signal.setitimer(signal.ITIMER_REAL, max(seconds, 0.01))  # 0 would switch it off
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def with_a_row(plan: Plan, amend: Callable[[Result], Result]) -> Run:
    """The folder's run after `TooLate`, with a row for its one attempt if that has left none."""
    output, spend = plan.folder / layout.OUTPUT, plan.folder / layout.SPEND
    if not output.stat().st_size:
        (attempt,) = plan.attempts
        has_spent = spend.exists() and spend.stat().st_size > 0
        stage = "saving the agent's work" if has_spent else "setting up, before any model call"
        message = f"The run's deadline passed while {stage}."
        result = Result(
            instance_id=attempt.task.instance_id,
            benchmark_id=attempt.task.benchmark_id,
            runtime_backend=attempt.arm.backend,
            arm=attempt.arm.name,
            status="runtime-error",
            failure=Failure("infrastructure", "run" if has_spent else "prepare", message),
            usage=Usage.unknown(calls=0) if has_spent else Usage(),
            run_dir=str(plan.folder),
            attempt_dir=attempt.folder,
        )
        (plan.folder / attempt.folder).mkdir(0o700, parents=True, exist_ok=True)
        write_atomically(output, json_lines([amend(result).to_row()]), private=True)
    run = load_run(plan.folder)
    OwnFiles(plan.folder).write(layout.SUMMARY, pretty(run.summary()))
    return run
