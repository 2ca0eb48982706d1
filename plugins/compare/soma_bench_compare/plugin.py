"""Registers `soma-bench report`, and the reporter that does the same at the end of a run."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from soma_bench import (
    Command,
    Conclusion,
    Registry,
    Reporter,
    Settings,
    StopRule,
    hookimpl,
    options,
    terminal,
)
from soma_bench_compare import _options, _scripted

if TYPE_CHECKING:
    from soma_bench import Decision, Plan, PlanDescription, Run, Schedule, Watcher


class ScorecardReporter:
    """Compares the arms of a run that has several, and says so if the model was scripted."""

    name = "scorecard"
    summary = "After a run of several arms: the scorecard and report.html."
    options = (_options.MARGIN, _options.SCORE_VERSION, _options.REQUIRE, _options.FIGURES_ONLY)

    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def foresee(self, plan: Plan) -> Conclusion | None:
        if not plan.settings[_options.REQUIRE]:
            return None
        from soma_bench_compare._gate import foreseen_failure

        return foreseen_failure(plan)

    def conclude(self, run: Run, plan: Plan) -> Conclusion:
        return self._conclude(run, plan.settings, plan)

    def report(self, run: Run, settings: Settings) -> Mapping[str, Any]:
        return self._conclude(run, settings, None).json

    def preview(
        self, plan: PlanDescription, stored: Run | None, settings: Settings
    ) -> Mapping[str, Any]:
        from soma_bench_compare._detectable import preview

        return preview(plan, stored, settings)

    def _conclude(self, run: Run, settings: Settings, plan: Plan | None) -> Conclusion:
        arms = run.setup.arms.values()
        is_scripted = any(_scripted.is_scripted(arm.model) for arm in arms)
        if is_scripted and settings[options.JSON]:
            terminal.say(_scripted.NOTICE)  # stdout holds only the JSON
        wants_a_page = len(arms) > 1 or settings[_options.FIGURES_ONLY]
        if settings[_options.REQUIRE] or (wants_a_page and run.results):
            from soma_bench_compare._output import after_run

            return after_run(run, self._registry, settings, plan)  # the scorecard has the notice
        if not settings[options.JSON]:
            if is_scripted:
                print(_scripted.NOTICE, flush=True)
            terminal.say(
                f"To browse the attempts: soma-bench report {shlex.quote(str(run.folder))}"
            )
        return Conclusion()


class UntilDecided:
    """Stops each arm once its verdict against the baseline is settled."""

    name = _options.STOP_RULE
    summary = "Stops each miner once its verdict against the baseline is settled."
    options = (_options.UNTIL_DECIDED, _options.MARGIN)
    in_random_order = True

    def is_on(self, settings: Settings) -> bool:
        return settings[_options.UNTIL_DECIDED]

    def asks_for_more(self, decision: Decision, settings: Settings) -> bool:
        new = set(settings[_options.REQUIRE]) - {"no_worse", *decision.details["required"]}
        return bool(new) and decision.details["verdict"] != "worse"

    def watch(self, schedule: Schedule) -> Watcher:
        from soma_bench_compare._stopping.watcher import VerdictWatcher

        return VerdictWatcher(schedule)


def _report(registry: Registry, settings: Settings) -> int:
    from soma_bench_compare._output import report_command

    return report_command(registry, settings)


@hookimpl
def soma_bench_commands() -> Iterable[Command]:
    """Offer `soma-bench report`."""
    report = Command(
        "report",
        "Compare the results of runs, and write report.html.",
        _report,
        _options.FOR_REPORT,
        group="Main commands",
        order=40,
        examples={"Compare the miners of a run with its baseline.": "soma-bench report my-run"},
    )
    return [report]


@hookimpl
def soma_bench_stop_rules() -> Iterable[StopRule]:
    """Offer `soma-bench run --until-decided`."""
    return [UntilDecided()]


@hookimpl
def soma_bench_reporters(registry: Registry) -> Iterable[Reporter]:
    """Offer the scorecard at the end of `soma-bench run`."""
    return [ScorecardReporter(registry)]
