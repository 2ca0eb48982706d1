"""A run's folder, opened for writing: what is done already, and each result exactly once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from attrs import evolve

from soma_bench import layout, options
from soma_bench._model.results import Result
from soma_bench._model.row_format import usage_to_json
from soma_bench._model.stopping import Halt
from soma_bench._model.tasks import Attempt, AttemptKey
from soma_bench._model.usage import Usage
from soma_bench._registry import Registry
from soma_bench._run import checkpoints, resume_checks, service
from soma_bench._run.controls import overruled
from soma_bench._run.decider import Decider
from soma_bench._run.kept_miners import keep_copy
from soma_bench._run.plan import Plan, PlanDescription
from soma_bench._run.record_keeper import RecordKeeper, start_now
from soma_bench._run.spending import Spending
from soma_bench._run.survey import Survey, stored_results
from soma_bench._run.task_order import with_retries_early
from soma_bench._stored.derived import write_derived_files
from soma_bench._stored.journal import Journal
from soma_bench._stored.record import ArmRecord, RunRecord, read_record, redacted
from soma_bench._stored.run import Run
from soma_bench.files import write_atomically
from soma_bench.layout import AttemptFolder
from soma_bench.own_files import OwnFiles


class Store:
    """Opening it refuses a folder that the plan does not fit. It is also the run's `Ledger`."""

    def __init__(
        self, registry: Registry, plan: Plan, description: PlanDescription, read_only: bool = False
    ) -> None:
        """`read_only` is for a dry run: it needs no lock, mends no file and asks no endpoint."""
        self._plan = plan
        self._folder = plan.folder
        self._description = description
        self._output = Journal(plan.folder / layout.OUTPUT, read_only=read_only)
        self.redactor = plan.redactor(registry)
        record = self._read_record()
        self._keeper = RecordKeeper(plan.folder, record)
        self.spending = Spending(plan.folder, plan.settings[options.MAX_COST], read_only=read_only)
        self.survey = Survey(plan, self._output, record, budget_is_spent=self.spending.exhausted)
        self._cut_by_budget = set(self.survey.cut_by_budget)
        self._images = record.images | self.survey.images

        pending = self.survey.pending
        waiting = {each.key for each in pending if each.patch is None and self.is_paid_for(each)}
        in_use = self.survey.done | waiting
        self._arms_in_use = self._records_of({arm for _, arm, _ in in_use})
        resume_checks.refuse_changes(
            record,
            description,
            arms=self._arms_in_use,
            tasks={task for task, _, _ in in_use},
            graded_arms=self.survey.graded_arms,
        )

        shared = service.SharedService(
            registry, plan.settings, self._arms_in_use, offline=read_only
        )
        self._arms = {
            arm.name: shared.completed(arm, description.arms[arm.name]) for arm in plan.arms
        }
        settled = {
            arm.name: service.with_settled_options(arm, self._arms[arm.name]) for arm in plan.arms
        }
        self.decider = Decider(registry, plan, description, record, self.survey.done)
        failed = self.survey.failed
        self.early_halts, staying = self.decider.resume(self.kept_results, failed)
        """What the stop rules have answered to the results of earlier starts."""
        self._to_replace = self.survey.replaced - {result.key for result in failed}
        self._without_outcome = self._cut_by_budget | {result.key for result in staying}
        self.survey.keep(staying)
        needed = [each for each in self.survey.pending if self.is_needed(each.key)]
        if self.decider.counts_in_order:
            needed = with_retries_early(needed, self.survey.failed_at_provider)
        self.pending = [evolve(each, arm=settled[each.arm.name]) for each in needed]
        """The attempts that are left, in the order to start them."""

    @property
    def task_count(self) -> int:
        """Of the whole plan."""
        return self._description.task_count

    @property
    def cut_by_budget(self) -> int:
        """How many attempts that the run needs were cut short by its budget."""
        return sum(map(self.is_needed, self._cut_by_budget))

    @property
    def recorded_images(self) -> list[str]:
        """For `options.RECORDED_IMAGES`."""
        return [f"{name}={image}" for name, image in self.survey.images.items() if image]

    @property
    def resumed_arms(self) -> list[str]:
        """For `options.RESUMED_ARMS`."""
        return list(self._arms_in_use)

    def warnings(self) -> Iterator[str]:
        """How this plan differs from the folder's earlier ones."""
        yield from self.decider.warnings()
        earlier_model = self._keeper.record.model
        if self.survey.done and earlier_model not in (None, self._description.model):
            yield f"This folder's other arms ran on {earlier_model}."
        for name, earlier in self._arms_in_use.items():
            if any(service.hosts_differ(earlier.host, arm.host) for arm in self._arms.values()):
                yield f"The arm {name} was served by {earlier.host}."

    def is_paid_for(self, attempt: Attempt) -> bool:
        """Whether only grading is left."""
        return checkpoints.is_paid_for(self._folder, attempt)

    def is_needed(self, key: AttemptKey) -> bool:
        """False if a decision spares it. One whose row the user has asked to replace is run."""
        if key in self._to_replace:
            return True
        _, arm, _ = key
        if key in self._without_outcome and self.decider.is_settled(arm):
            return False
        return not self.decider.is_spared(key)

    def results(self) -> Iterator[Result]:
        """The folder's rows."""
        return (result for _, result in stored_results(self._output))

    def kept_results(self) -> Iterator[Result]:
        """Before `begin`: the rows of earlier starts that stay."""
        superseded = self.survey.superseded_lines
        return (result for line, result in stored_results(self._output) if line not in superseded)

    def begin(self, run_id: str) -> None:
        """Commit the folder to this plan. Until now, a refusal leaves it as it was."""
        OwnFiles(self._folder)  # before the record, by which it knows an older folder
        (self._folder / layout.ATTEMPTS).mkdir(mode=0o700, exist_ok=True)
        redo = self._plan.settings[options.REDO]
        start = start_now(run_id, self._description, len(self.pending), redo)
        self._keeper.begin(
            self._description, self._arms_in_use | self._arms, start, self.decider.records
        )
        for name, miner in {each.arm.name: each.arm.miner for each in self.pending}.items():
            if miner:
                keep_copy(name, miner, self._folder, self.redactor)
        for attempt in self.survey.starting_over.values():
            checkpoints.start_afresh(AttemptFolder(self._folder / attempt.folder))
        self._set_aside(self.survey.superseded_lines)

    def admit(self, key: AttemptKey) -> bool:
        """As `Ledger.admit`."""
        return self.spending.admit(key)

    def charge(self, key: AttemptKey, usage: Usage) -> None:
        """As `Ledger.charge`."""
        self.spending.charge(key, usage)

    def pin(self, key: AttemptKey, host: str | None) -> str | None:
        """As `Ledger.pin`."""
        _, arm, _ = key
        return self._keeper.pin(arm, host)

    def complete(self, result: Result) -> Result:
        """Add what only the whole run knows."""
        task = self._description.tasks[result.benchmark_id]
        if files := self._description.task_files.get(result.benchmark_id):
            result = evolve(result, metadata={**result.metadata, "task_files_sha256": files})
        return evolve(result, task_sha256=task, earlier_usage=self.spending.before(result))

    def add(self, result: Result) -> None:
        """Store a row, so that it survives a crash."""
        self._output.append(self.redactor.result(result).to_row(), durable=True)
        self._images |= result.images
        if result.set_aside_for:
            self._without_outcome.add(result.key)
        if result.set_aside_for == "run_budget":
            self._cut_by_budget.add(result.key)

    def decide(self, result: Result) -> list[Halt]:
        """Show the plugins' stop rules a stored result, and keep what they decide."""
        if not self.decider.is_on:
            return []
        halts = self.decider.observe(self.redactor.result(result))  # as a resume would show it
        self._save_decisions()
        return halts

    def take_back(self, corrected: Sequence[Result]) -> None:
        """Store these in place of their attempts' rows. A resume runs their agents again."""
        attempts = {attempt.key: attempt for attempt in self._plan.attempts}
        for result in corrected:
            folder = AttemptFolder(self._folder / attempts[result.key].folder)
            folder.checkpoint.unlink(missing_ok=True)
        self._replace_rows(corrected)

    def finish(self, halted: str | None) -> Run:
        """Close the record, and write the files that are made from the rows."""
        try:
            self._keeper.update(
                halted=self.redactor.value(halted),
                total_spent=usage_to_json(self.spending.total()),
                images=self._images,
            )
            if losses := overruled(self.results()):
                decided = self.decider.decisions.keys()
                self._replace_rows(losses)
                if not halted and not decided <= self.decider.decisions.keys():
                    halted = "A result that a decision rested on was corrected."
                    self._keeper.update(halted=halted)
            if self.decider.records:
                self._settle_decisions(is_halted=bool(halted))
            run = Run(self._output.path, self._keeper.record)
            write_derived_files(run)
        except OSError as error:
            reason = self._keeper.record.halted or f"The summary could not be written: {error}"
            return Run(self._output.path, evolve(self._keeper.record, halted=reason))
        return run

    def _read_record(self) -> RunRecord:
        record = read_record(self._folder)
        if record is None:
            resume_checks.refuse_users_files(self._folder)
            return RunRecord()
        # The first release redacted nothing, and its arms must compare with today's.
        return evolve(record, arms=redacted(record.arms, self.redactor))

    def _records_of(self, names: set[str]) -> dict[str, ArmRecord]:
        arms = {name: arm for name, arm in self._keeper.record.arms.items() if name in names}
        for name, arm in arms.items():
            if not arm.host and not arm.endpoint_url:  # the first release recorded neither
                sample = self.survey.samples.get(name, ())
                arms[name] = evolve(arm, host=service.host_that_served(self._folder, sample))
        return arms

    def _replace_rows(self, corrected: Sequence[Result]) -> None:
        keys = {result.key for result in corrected}
        self.decider.withdraw(keys)
        self._save_decisions()  # first, so that a kill leaves none that rests on a row that is gone
        self._set_aside({line for line, row in stored_results(self._output) if row.key in keys})
        for result in corrected:
            self.add(result)
        self.decider.begin(self.results())
        self._save_decisions()

    def _save_decisions(self) -> None:
        if self.decider.records != self._keeper.record.stop_rules:
            self._keeper.update(stop_rules=dict(self.decider.records))

    def _settle_decisions(self, *, is_halted: bool) -> None:
        """A spared attempt that was running and failed is no gap, and goes as on any resume."""
        attempts = {attempt.key: attempt for attempt in self._plan.attempts}
        stored, needless = set(), set()
        for line, result in stored_results(self._output):
            stored.add(result.key)
            is_spared = self.decider.is_spared(result.key) and not self.is_needed(result.key)
            if result.set_aside_for and result.key in attempts and is_spared:
                needless.add(line)
                if result.set_aside_for == "run_budget":
                    folder = self._folder / attempts[result.key].folder
                    checkpoints.start_afresh(AttemptFolder(folder))
        self._set_aside(needless)
        if not is_halted:
            self.decider.release_finished(stored)
            self._save_decisions()

    def _set_aside(self, numbers: set[int]) -> None:
        """Move the rows on these lines to `superseded.jsonl`."""
        if not numbers:
            return

        def lines(superseded: bool) -> Iterator[bytes]:
            with self._output.path.open("rb") as file:
                yield from (text for n, text in enumerate(file, 1) if (n in numbers) == superseded)

        (self._folder / layout.SUPERSEDED).touch(0o600)
        with (self._folder / layout.SUPERSEDED).open("ab") as aside:
            aside.writelines(lines(superseded=True))
        write_atomically(self._output.path, lines(superseded=False), private=True)
