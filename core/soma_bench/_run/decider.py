"""The plugins' stop rules in one start of a run: what they have decided, and what that spares."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator

from attrs import evolve

from soma_bench import terminal
from soma_bench._model.results import Result
from soma_bench._model.stopping import Decision, Halt, Schedule, StopRule, in_random_order
from soma_bench._model.tasks import AttemptKey
from soma_bench._registry import Registry
from soma_bench._run.arm_identity import as_stored
from soma_bench._run.guarded_watcher import GuardedWatcher
from soma_bench._run.plan import Plan, PlanDescription
from soma_bench._run.record_keeper import merged_arms
from soma_bench._run.stop_rule_checks import changed_terms, refuse_changed_terms, refuse_redo
from soma_bench._run.task_order import order_seed, ordered
from soma_bench._stored.record import RunRecord, StopRuleRecord
from soma_bench._stored.spared import counted_tasks, settled_arms, spared_tasks
from soma_bench.layout import BASELINE


class Decider:
    """Writes nothing, so a dry run can ask it too. `records` is what `run.json` should have."""

    def __init__(
        self,
        registry: Registry,
        plan: Plan,
        description: PlanDescription,
        record: RunRecord,
        done: Collection[AttemptKey],
    ) -> None:
        """Refuses a plan that would ask a rule the same question anew. `done` keep their rows."""
        self._plan = plan
        self._rules = [rule for rule in registry.stop_rules if rule.is_on(plan.settings)]
        self._arms = merged_arms(record.arms, description.arms)
        self._running_arms = set(description.arms)
        self._halted_arms: set[str] = set()
        self._seed = order_seed(registry, plan.settings)
        self._tasks = list(record.tasks | description.tasks)
        self._stored = record.stop_rules
        self._watchers: list[GuardedWatcher] = []
        self._spared: dict[str, set[str]] = {}
        self.records = {name: self._extended(each) for name, each in record.stop_rules.items()}
        self._done = done
        self._pending = [attempt.key for attempt in plan.attempts if attempt.key not in done]
        self._done_or_planned = {*done, *self._pending}
        for rule in self._rules:
            self._turn_on(rule)

    @property
    def is_on(self) -> bool:
        """Whether any rule is."""
        return bool(self._rules)

    @property
    def counts_in_order(self) -> bool:
        """Whether a rule waits for each task's results before it sees the next one's."""
        return self._seed is not None

    @property
    def decisions(self) -> dict[str, Decision]:
        """Of the rules that are on, by arm."""
        return {arm: made for each in self._in_force() for arm, made in each.decisions.items()}

    def warnings(self) -> Iterator[str]:
        """Where the run will cost more than its rules may have led the user to expect."""
        for name in sorted(self.records.keys() - {rule.name for rule in self._rules}):
            spared = spared_tasks([self.records[name]], self._running_arms)
            if count := sum(task in spared.get(arm, ()) for task, arm, _ in self._pending):
                yield f"The stop rule {name} is off, so {count} attempt(s) that it spared will run."
        covered = {task.benchmark_id for task in self._plan.tasks} | {key[0] for key in self._done}
        if self.counts_in_order and (absent := [t for t in self._tasks if t not in covered]):
            yield (
                f"A stop rule counts all of this folder's tasks in order, and cannot get past "
                f"{terminal.some(absent)}, which this command leaves out."
            )

    def begin(self, stored: Iterable[Result]) -> list[Halt]:
        """Let each rule watch from the start, so that a decision depends on the rows alone."""
        self._watchers = [GuardedWatcher(rule, self._schedule(rule)) for rule in self._rules]
        if not self._watchers:
            return []
        return [halt for result in stored for halt in self.observe(result)]

    def observe(self, result: Result) -> list[Halt]:
        """Show the rules a result. Their decisions are noted, and their halts returned."""
        halts = []
        for watcher in self._watchers:
            for answer in watcher.observe(result):
                if isinstance(answer, Halt):
                    halts.append(answer)
                else:
                    self._note(watcher.name, answer)
        return halts

    def is_spared(self, key: AttemptKey) -> bool:
        """Whether this start can do without the attempt."""
        task, arm, _ = key
        return task in self._spared.get(arm, ())

    def is_settled(self, arm: str) -> bool:
        """Whether the decisions have made do with the arm's rows, even those with no outcome."""
        return arm in settled_arms(self.decisions, self._arms)

    def resume(
        self, kept: Callable[[], Iterable[Result]], failed: Collection[Result]
    ) -> tuple[list[Halt], list[Result]]:
        """Begin a start. Gives the rules' halts, and those of the `failed` rows that are to stay.

        A resume repeats failed attempts, unless a decision was reached in spite of them. The rules
        are asked, since a kill may have come between a row and its decision.
        """
        self.withdraw(set(self._pending) - {result.key for result in failed})
        if failed and self._rules:
            self.begin(itertools.chain(kept(), failed))
        self.withdraw([result.key for result in failed if not self.is_settled(result.arm)])
        staying = [result for result in failed if self.is_settled(result.arm)]
        return self.begin(itertools.chain(kept(), staying)), staying

    def withdraw(self, changing: Collection[AttemptKey]) -> None:
        """Forget the decisions that rest on these attempts, whose rows are missing or will go."""
        for name, record in self.records.items():
            standing = {
                arm: decision
                for arm, decision in record.decisions.items()
                if not counted_tasks(record, decision, changing)
            }
            self.records[name] = evolve(record, decisions=standing)
        self._find_spared()

    def leave_out(self, arm: str) -> None:
        """The arm has halted, so the baseline need not run for its sake."""
        self._halted_arms.add(arm)
        self._find_spared()

    def release_finished(self, stored: Collection[AttemptKey]) -> None:
        """An arm that has been run to its end without its rule is an ordinary arm again."""
        finished = {
            name
            for name, arm in self._arms.items()
            if all(
                (task, name, n + 1) in stored
                for task in self._tasks
                for n in range(arm.repetitions)
            )
        }
        if BASELINE in self._arms.keys() - finished:
            return
        for name in self.records.keys() - {rule.name for rule in self._rules}:
            record = self.records.pop(name)
            left = [arm for arm in record.watched_arms if arm not in finished]
            decisions = {arm: made for arm, made in record.decisions.items() if arm in left}
            if left:
                self.records[name] = evolve(record, watched_arms=left, decisions=decisions)

    def _extended(self, record: StopRuleRecord) -> StopRuleRecord:
        """New tasks take their places among the known, so what was counted is no longer first."""
        order = ordered(self._tasks, record.seed)
        return record if order == record.order else evolve(record, order=order, decisions={})

    def _turn_on(self, rule: StopRule) -> None:
        settings = self._plan.settings
        kept = [option for option in rule.options if not (option.secret or option.passes_secrets)]
        values = as_stored({option.name: settings[option] for option in kept})
        new = StopRuleRecord(
            settings=values, seed=self._seed, order=ordered(self._tasks, self._seed)
        )
        old = self.records.get(rule.name, new)
        changes = changed_terms(old, new)
        if in_random_order(rule) and any(arm in old.watched_arms for _, arm, _ in self._done):
            refuse_changed_terms(self._plan, rule.name, changes)
            refuse_redo(self._plan, rule.name, old, self._pending)
        if asks_for_more := getattr(rule, "asks_for_more", None):
            standing = {
                arm: made
                for arm, made in old.decisions.items()
                if arm not in self._running_arms or not asks_for_more(made, settings)
            }
            old = evolve(old, decisions=standing)
        unfinished = {arm for _, arm, _ in self._pending}
        if BASELINE in unfinished:  # and so is every comparison with it
            unfinished = self._running_arms
        if watched := sorted({*old.watched_arms, *unfinished}):
            self.records[rule.name] = evolve(new if changes else old, watched_arms=watched)

    def _schedule(self, rule: StopRule) -> Schedule:
        record = self.records.get(rule.name, StopRuleRecord())
        stored = self._stored.get(rule.name, record).decisions
        return Schedule(
            settings=self._plan.settings,
            order=tuple(ordered(self._tasks, self._seed)),
            arms=dict(self._arms),
            watched_arms=tuple(record.watched_arms),
            decisions=dict(record.decisions),
            withdrawn={arm: made for arm, made in stored.items() if arm not in record.decisions},
            running_arms=tuple(sorted(self._running_arms)),
            reach={arm: self._reach(arm) for arm in self._arms},
            folder=self._plan.folder,
        )

    def _reach(self, arm: str) -> int:
        def is_covered(task: str) -> bool:
            repetitions = range(1, self._arms[arm].repetitions + 1)
            return all((task, arm, number) in self._done_or_planned for number in repetitions)

        return len(list(itertools.takewhile(is_covered, ordered(self._tasks, self._seed))))

    def _note(self, rule: str, decision: Decision) -> None:
        record = self.records.get(rule)
        if record and decision.arm in record.watched_arms and decision.arm not in record.decisions:
            decisions = dict(sorted((record.decisions | {decision.arm: decision}).items()))
            self.records[rule] = evolve(record, decisions=decisions)
            self._find_spared()

    def _in_force(self) -> list[StopRuleRecord]:
        return [self.records[rule.name] for rule in self._rules if rule.name in self.records]

    def _find_spared(self) -> None:
        given_up = self._halted_arms - self.decisions.keys()
        self._spared = spared_tasks(self._in_force(), self._running_arms - given_up)
