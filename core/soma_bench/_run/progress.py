"""What the user sees on stderr while a run goes: a line for each attempt, and the standing."""

from __future__ import annotations

import contextlib
import sys
import textwrap
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from soma_bench import options, terminal
from soma_bench._model.results import Result
from soma_bench._model.tasks import Attempt
from soma_bench._run.plan import Plan
from soma_bench._run.standing import Standing
from soma_bench._run.standing_text import ArmLine, arm_lines, fitted
from soma_bench._run.store import Store
from soma_bench._run.work_left import WorkLeft

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

# A log gets the standing after each such part of the run, and sooner if that takes long.
_PARTS_OF_A_RUN = 10
_SECONDS_BETWEEN_STANDINGS = 300
_FEWEST_ATTEMPTS_BETWEEN = 4


class Progress:
    """Every line is redacted. With `notify`, the lines go there and nothing is drawn."""

    def __init__(self, store: Store, plan: Plan, notify: Callable[[str], None] | None) -> None:
        self._store = store
        self._arms = [arm.name for arm in plan.arms]
        self.done = sum(attempt.key in store.survey.done for attempt in plan.attempts)
        self._standing = Standing(self._arms, ())
        pending = (attempt.key for attempt in store.pending)
        self._left = WorkLeft(pending, plan.settings[options.CONCURRENCY])
        self._stopped_arms: set[str] = set()
        self._lock = threading.Lock()  # the terminal is drawn from a thread of its own
        self._started = self._logged_at = time.monotonic()
        self._done_when_logged = self.done
        self._has_logged = self._is_live = False
        self._own_display = notify is None
        self._print = notify or _print_plainly
        self._warned: set[str] = set()

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        """Keep the standing at the foot of a terminal during the block, or else log it at times."""
        for result in self._store.kept_results():
            self._standing.add(result)
            self._left.learn_from(result)
        if self._own_display and sys.stderr.isatty():
            from rich.console import Console

            console = Console(stderr=True, markup=False, highlight=False, emoji=False)
            if console.is_interactive:
                with self._drawing(console):
                    yield
                return
        if self.done:
            self._log_standing()
        yield
        if self._has_logged:
            with contextlib.suppress(OSError):  # the run has said what is wrong with its folder
                self.recount()
                self._log_standing()

    def notify(self, text: str) -> None:
        """Show a line."""
        with contextlib.suppress(OSError):  # a closed terminal must not cost a result
            self._print(terminal.printable(self._store.redactor.text(text)))

    def began(self, attempt: Attempt) -> None:
        """The attempt is running."""
        with self._lock:
            self._left.begin(attempt.key, time.monotonic())

    def dropped(self, attempts: Iterable[Attempt]) -> None:
        """These will not be run."""
        with self._lock:
            for attempt in attempts:
                self._left.end(attempt.key, time.monotonic())
                self._stopped_arms.add(attempt.arm.name)

    def finished(self, name: str, result: Result) -> None:
        """Show how an attempt ended. A warning is shown only the first time."""
        with self._lock:
            self.done += 1
            self._standing.add(result)
            self._left.end(result.key, time.monotonic())
        facts = [terminal.outcome(result), terminal.duration(sum(result.seconds.values()))]
        if (usage := result.total_usage).calls:
            facts += [f"{terminal.tokens(usage)} tokens", f"cost {terminal.cost(usage)}"]
        lines = [f"[{self.done}/{self._total}] {name}: {', '.join(facts)}"]
        if result.failure:
            lines += result.failure.message.splitlines()
        lines += [f"Warning: {text}" for text in result.warnings if text not in self._warned]
        self._warned.update(result.warnings)
        self.notify("\n    ".join(lines))
        if not self._is_live and self._is_time_to_log():
            self._log_standing()

    def recount(self) -> None:
        """Stored rows have been replaced."""
        standing = Standing(self._arms, self._store.results())
        with self._lock:
            self._standing = standing

    @property
    def _total(self) -> int:
        return self.done + self._left.by_arm.total()

    def _is_time_to_log(self) -> bool:
        """Never so often that the standing drowns the attempts' own lines."""
        since = self.done - self._done_when_logged
        if self.done == self._total or since < len(self._standing.arms):
            return False
        is_overdue = time.monotonic() - self._logged_at >= _SECONDS_BETWEEN_STANDINGS
        return is_overdue or since >= max(_FEWEST_ATTEMPTS_BETWEEN, self._total / _PARTS_OF_A_RUN)

    def _log_standing(self) -> None:
        self._has_logged = True
        self._logged_at, self._done_when_logged = time.monotonic(), self.done
        facts, lines = self._now()
        self.notify("\n    ".join([f"Standing: {', '.join(facts)}", *map(ArmLine.sentence, lines)]))

    @contextlib.contextmanager
    def _drawing(self, console: Console) -> Iterator[None]:
        from rich.live import Live
        from rich.text import Text

        def draw() -> RenderableType:
            facts, lines = self._now()
            head = textwrap.wrap(" · ".join(facts), console.width)
            # The other half of the screen is for the attempts' lines.
            height = console.height // 2 - len(head)
            rows = fitted(lines, console.width, height, time.monotonic() - self._started)
            return Text("\n".join([*head, *rows]))

        self._is_live = True
        with Live(console=console, get_renderable=draw, transient=True, redirect_stdout=False):
            self._print = lambda text: console.print(text, soft_wrap=True)
            yield

    def _now(self) -> tuple[list[str], list[ArmLine]]:
        """The facts of the whole run, which count running and retried attempts, and each arm's."""
        spent = self._store.spending.settled
        with self._lock:
            facts = [
                f"{self.done}/{self._total} done",
                f"{terminal.tokens(spent)} tokens",
                f"spent {terminal.cost(spent)}",
                self._time(),
            ]
            return facts, arm_lines(self._standing, {arm: self._state(arm) for arm in self._arms})

    def _time(self) -> str:
        now = time.monotonic()
        if self.done == self._total:
            return f"took {terminal.duration(now - self._started)}"
        seconds = self._left.seconds(now)
        if seconds is None:
            return f"{terminal.duration(now - self._started)} so far, time left unknown"
        if self._store.decider.is_on:
            return f"about {terminal.duration(seconds)} left unless stopped early"
        return f"about {terminal.duration(seconds)} left"

    def _state(self, arm: str) -> str:
        if arm in self._store.decider.decisions:
            return "decided"
        if left := self._left.by_arm[arm]:
            return f"{left} left"
        if arm in self._stopped_arms and not self._store.decider.is_settled(arm):
            return "stopped"
        return "done"


def _print_plainly(text: str) -> None:
    sys.stderr.write(text + "\n")
    sys.stderr.flush()
