"""What the user sees on stderr while a run goes: lines, and on a terminal a live bar below them."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from soma_bench import terminal
from soma_bench._model.results import Result
from soma_bench._model.tasks import Attempt
from soma_bench._run.store import Store

if TYPE_CHECKING:
    from rich.console import RenderableType


class Progress:
    """Every line is redacted. With `notify`, the lines go there and no bar is shown."""

    def __init__(self, store: Store, total: int, notify: Callable[[str], None] | None) -> None:
        self._spending = store.spending
        self._redactor = store.redactor
        self._total = total
        self._done = self._done_before = total - len(store.pending)
        self._resolved = store.survey.resolved
        self._started = time.monotonic()
        self._own_display = notify is None
        self._print = notify or _print_plainly
        self._warned: set[str] = set()

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        """Keep the bar on the terminal during the block."""
        if not (self._own_display and sys.stderr.isatty()):
            yield
            return
        from rich.console import Console
        from rich.live import Live

        console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        live = Live(
            console=console, get_renderable=self._bar, transient=True, redirect_stdout=False
        )
        with live:
            self._print = lambda text: console.print(text, soft_wrap=True)
            yield

    def notify(self, text: str) -> None:
        """Show a line."""
        with contextlib.suppress(OSError):  # a closed terminal must not cost a result
            self._print(terminal.printable(self._redactor.text(text)))

    def finished(self, name: str, result: Result) -> None:
        """Show how an attempt ended. A warning is shown only the first time."""
        self._done += 1
        self._resolved += bool(result.solved)
        facts = [terminal.outcome(result), terminal.duration(sum(result.seconds.values()))]
        if (usage := result.total_usage).calls:
            facts += [f"{terminal.tokens(usage)} tokens", f"cost {terminal.cost(usage)}"]
        lines = [f"[{self._done}/{self._total}] {name}: {', '.join(facts)}"]
        if result.failure:
            lines += result.failure.message.splitlines()
        lines += [f"Warning: {text}" for text in result.warnings if text not in self._warned]
        self._warned.update(result.warnings)
        self.notify("\n    ".join(lines))

    def dropped(self, attempts: Sequence[Attempt]) -> None:
        """These will not be run."""
        self._total -= len(attempts)

    def _bar(self) -> RenderableType:
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        spent = self._spending.settled
        facts = [
            f"{self._done}/{self._total} done",
            f"{self._resolved} resolved",
            f"{terminal.tokens(spent)} tokens",
            f"cost {terminal.cost(spent)}",
        ]
        elapsed = time.monotonic() - self._started
        if finished := self._done - self._done_before:
            facts.append(
                f"{terminal.duration(elapsed / finished * (self._total - self._done))} left"
            )
        else:
            facts.append(f"{terminal.duration(elapsed)} so far")
        row = Table.grid(padding=(0, 1))
        row.add_row(ProgressBar(self._total, self._done, width=12), " · ".join(facts))
        return row


def _print_plainly(text: str) -> None:
    sys.stderr.write(text + "\n")
    sys.stderr.flush()
