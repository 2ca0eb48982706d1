"""What a run says of its stop rules' decisions."""

from __future__ import annotations

from collections.abc import Iterator

from soma_bench import terminal
from soma_bench._model.stopping import Decision
from soma_bench._stored.run import Run


def on_decision(decision: Decision) -> str:
    """One line."""
    reason = decision.reason.rstrip(".")
    line = f"The arm {decision.arm} was decided after {decision.tasks} task(s): {reason}."
    return terminal.printable(line)


def on_decisions(run: Run, spared_count: int) -> Iterator[str]:
    """The closing lines of a run that has decisions."""
    yield from map(on_decision, run.decisions.values())
    if run.decisions and spared_count:
        yield f"That spared {spared_count} attempt(s). To run them, leave out the stop rule."
