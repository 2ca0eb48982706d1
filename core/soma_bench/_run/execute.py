"""Running a plan from its first check to its summary."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from attrs import evolve

from soma_bench import options
from soma_bench._errors import ExitCode, UnmetConditions, UsageError
from soma_bench._model.capabilities import Conclusion, JudgesRuns
from soma_bench._model.results import Result
from soma_bench._model.settings import Settings
from soma_bench._model.work import Context
from soma_bench._registry import Registry
from soma_bench._run import closing, plan_text
from soma_bench._run.dry_run import rehearse
from soma_bench._run.dry_run_text import show_dry_run
from soma_bench._run.folder_lock import locked
from soma_bench._run.plan import Plan
from soma_bench._run.progress import Progress
from soma_bench._run.scheduler import Scheduler
from soma_bench._run.stop_rules import budget_stop
from soma_bench._run.store import Store
from soma_bench._stored.run import Run


def run(**flags: Any) -> Run:
    """Do what `soma-bench run` does. Keywords are its flags: `run(backend="gold", ...)`.

    As there, the environment and `./.env` fill in the rest, and the same call resumes. There is
    no `dry_run` or `json`: `Plan.describe` checks a plan without running it.

    No results are printed. A reporter that judges runs does so if one of its options is given, and
    `UnmetConditions` takes the place of exit code 3. The results are then in the folder as usual.
    """
    registry = Registry.discover()
    known = {option.name for option in (*options.ALL, *registry.plugin_options)}
    if unknown := sorted(flags.keys() - known):
        raise UsageError(f"Unknown option: {', '.join(unknown)}. See `soma-bench run --help-all`.")
    plan = Plan.of(registry, Settings.load(**flags)).supported(registry)
    judges = [
        reporter
        for reporter in registry.reporters
        if isinstance(reporter, JudgesRuns) and any(map(plan.settings.origin, reporter.options))
    ]
    quiet = evolve(plan, settings=plan.settings.override({options.JSON: True}))
    for judge in judges:
        if failure := judge.foresee(quiet):
            plan.describe(registry)  # bad usage is reported first
            _raise_if_unmet(failure)
    finished = execute(registry, plan)
    for judge in judges:
        _raise_if_unmet(judge.conclude(finished, quiet))
    return finished


def _raise_if_unmet(conclusion: Conclusion) -> None:
    if conclusion.exit_code == ExitCode.UNMET:
        raise UnmetConditions(conclusion.reason)


def run_plan(registry: Registry, plan: Plan) -> int:
    """The body of a command that runs attempts: obeys `--dry-run` and `--json`."""
    plan = plan.supported(registry)
    if failures := closing.foreseen_failures(registry, plan):
        plan.describe(registry)  # bad usage is reported first
        return closing.show_failures(failures, plan.settings)
    if plan.settings[options.DRY_RUN]:
        return show_dry_run(registry, rehearse(registry, plan), plan.settings)
    return closing.show_run(registry, execute(registry, plan), plan)


def execute(
    registry: Registry,
    plan: Plan,
    *,
    amend: Callable[[Result], Result] | None = None,
    notify: Callable[[str], None] | None = None,
) -> Run:
    """Run the attempts that the plan's folder does not hold yet.

    `amend` may add to each result before it is stored. `notify` takes the progress lines, which
    otherwise go to stderr. After Ctrl-C or SIGTERM the folder is put in order, and
    `KeyboardInterrupt` is raised.
    """
    if plan.settings[options.ESTIMATE_FROM]:
        raise UsageError(f"{options.ESTIMATE_FROM.flag} goes with --dry-run. Add that, or drop it.")
    plan = plan.supported(registry)
    description = plan.describe(registry)
    with _signals_as_interrupts(), locked(plan.folder):
        store = Store(registry, plan, description)
        progress = Progress(store, plan, notify)
        context = Context(
            registry=registry,
            settings=plan.settings.override(
                {
                    options.SANDBOX: description.sandbox,
                    options.RECORDED_IMAGES: store.recorded_images,
                    options.RESUMED_ARMS: store.resumed_arms,
                }
            ),
            run_id=os.urandom(6).hex(),
            folder=plan.folder,
            notify=progress.notify,
            attempts=len(store.pending),
        )
        for line in plan_text.on_preset(description):
            progress.notify(line)
        if done := progress.done:
            progress.notify(f"{done} of {len(plan.attempts)} attempts are done in {plan.folder}")
        notices = plan_text.notices(registry, plan, store)
        for warning in (*plan_text.left_aside(description), *notices):
            context.warn(warning)
        if not store.pending:
            for halt in store.early_halts:
                context.warn(halt.reason)
            store.begin(context.run_id)
            return store.finish(budget_stop(plan.settings, store.cut_by_budget, not_started=0))
        with progress.showing():
            return _run_pending(context, store, progress, amend)


def _run_pending(
    context: Context, store: Store, progress: Progress, amend: Callable[[Result], Result] | None
) -> Run:
    executor = context.registry.executors.chosen(context.settings)
    with contextlib.ExitStack() as stack:
        try:
            workers = stack.enter_context(executor.open(context, store))
            workers.check(store.pending)
        except KeyboardInterrupt:
            context.stop.set()
            raise
        store.begin(context.run_id)
        scheduler = Scheduler(context, workers, store, progress, amend)
        try:
            scheduler.run()
        except KeyboardInterrupt:
            store.finish("The run was interrupted.")
            raise
        finished = store.finish(scheduler.halted)
        context.stop.set()  # ends a pull for a task that will not come
        return finished


@contextlib.contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """Treat being terminated, or losing the terminal, like Ctrl-C. `nohup` is respected."""
    in_main = threading.current_thread() is threading.main_thread()
    wanted = (signal.SIGTERM, signal.SIGHUP) if in_main else ()
    taken = [number for number in wanted if signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
