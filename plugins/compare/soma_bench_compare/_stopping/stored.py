"""Reading back, for a scorecard, which comparisons were made under a stop rule.

The intervals hold whatever stops a run, so they serve any plugin's rule with a random order.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from attrs import evolve, frozen

from soma_bench import Decision, StopRuleRecord
from soma_bench.layout import BASELINE
from soma_bench_compare import _options, _stats
from soma_bench_compare._arms import ArmResults, Baselines
from soma_bench_compare._records import ArmSummary, Estimate, Row, Stopping
from soma_bench_compare._stopping import betting
from soma_bench_compare._stopping.prefix import ALLOWED_FOR, Prefix, whole_way


@frozen
class Watched:
    """An arm and its baseline, cut to the tasks that count."""

    baseline: ArmResults
    arm: ArmResults
    prefix: Prefix
    stopping: Stopping

    @property
    def level(self) -> float:
        """What an ordinary interval of theirs needs, to hold under stopping."""
        return betting.level_of_one_look(self.prefix.confidence, self.prefix.evidence.tasks)

    def score_difference(self) -> Estimate | None:
        """The verdict's interval in the score's own unit, if all tasks are on one scale."""
        scores, difference = self.prefix.scores, self.prefix.evidence.difference()
        ways = {whole_way(score) for score in scores}
        if not self.prefix.is_by_score or difference is None or len(ways) > 1:
            return None
        way = ways.pop()
        if not way or not all(0 <= score.gain <= abs(way) for score in scores):
            return None
        assert difference.low is not None and difference.high is not None
        low, high = sorted([difference.low * way, difference.high * way])
        return Estimate(difference.value * way, low, high)


def watched_comparisons(baselines: Baselines, margin: float) -> dict[ArmResults, Watched]:
    """By arm: those in which either side could have been stopped for what it showed."""
    return {
        arm: _watched(baseline, arm, margin, len(baselines))
        for arm, baseline in baselines.items()
        if _is_watched(arm) or _is_watched(baseline)
    }


def allowing_for_stopping(summary: ArmSummary, arm: ArmResults) -> ArmSummary:
    """With intervals that hold under stopping, if the arm could have been stopped."""
    if not _is_watched(arm):
        return summary
    shares = [tally.share for tally in arm.tallies.values()]
    level = betting.level_of_one_look(_stats.CONFIDENCE, len(arm.by_task))
    return evolve(
        summary,
        resolve_rate=betting.rate(shares, _stats.CONFIDENCE) if shares else None,
        scores={name: _stats.mean([*tasks.values()], level) for name, tasks in arm.scores.items()},
    )


def margin_of(arms: Sequence[ArmResults]) -> float | None:
    """The `--margin` that the miners were run under, if all were run under the same."""
    miners = [arm for arm in arms if arm.own_name != BASELINE]
    if not all(map(_is_watched, miners)):
        return None
    margins = {
        record.settings[_options.MARGIN.name]
        for arm in miners
        for rule, record in _records(arm)
        if rule == _options.STOP_RULE
    }
    return margins.pop() if len(margins) == 1 else None


def bears_on_a_verdict(
    baselines: Baselines, watched: Mapping[ArmResults, Watched], row: Row, code: str
) -> bool:
    """Whether a blocker of this code at this attempt stands in the way of any comparison."""
    pairs = [arm for arm, baseline in baselines.items() if row.arm in (arm.name, baseline.name)]
    decided = [watched[arm] for arm in pairs if arm in watched and watched[arm].stopping.decided]
    if len(decided) < len(pairs) or not pairs:
        return True
    return code not in ALLOWED_FOR and any(row.task in each.arm.planned for each in decided)


def _is_watched(arm: ArmResults) -> bool:
    return any(_records(arm))


def _records(arm: ArmResults) -> Iterator[tuple[str, StopRuleRecord]]:
    """With its name, each rule that has counted the arm's tasks in a random order."""
    for run in arm.runs:
        for rule, record in run.setup.stop_rules.items():
            if record.seed is not None and arm.own_name in record.watched_arms:
                yield rule, record


def _watched(baseline: ArmResults, arm: ArmResults, margin: float, comparisons: int) -> Watched:
    records = list(_records(arm)) or list(_records(baseline))
    known = dict.fromkeys(task for _, record in records for task in record.order)
    order = [task for task in known if task in arm.planned and task in baseline.planned]
    decisions = _decisions(baseline, arm)
    decision = min(decisions.values(), key=lambda each: each.tasks, default=None)
    if own := decisions.get(_options.STOP_RULE):
        prefix = Prefix(margin, own.details["confidence"])
    else:
        rivals = [len(run.setup.arms) - 1 for run in arm.runs]
        prefix = Prefix(margin, _stats.for_each_of(max([comparisons, *rivals])))

    for task in order[: decision.tasks if decision else None]:
        if any(len(each.by_task.get(task, ())) < each.planned[task] for each in (baseline, arm)):
            break
        prefix.add(baseline.by_task[task], arm.by_task[task])
    stopping = Stopping(
        decided=decision is not None and len(prefix.tasks) == decision.tasks,
        tasks=len(prefix.tasks),
        planned_tasks=len(known),
        incomplete_tasks=prefix.evidence.incomplete_tasks,
    )
    return Watched(*prefix.cut(baseline, arm), prefix, stopping)


def _decisions(baseline: ArmResults, arm: ArmResults) -> dict[str, Decision]:
    """By rule. They were on the arm against its own run's baseline, and on no other pair."""
    runs = {run.output for run in (*baseline.runs, *arm.runs)}
    if len(runs) > 1 or baseline.own_name != BASELINE:
        return {}
    name = arm.own_name
    return {rule: each.decisions[name] for rule, each in _records(arm) if name in each.decisions}
