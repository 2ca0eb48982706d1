"""The blockers about single attempts: those that are missing, unlike or not to be relied on."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from soma_bench import Result
from soma_bench.scores import is_scored
from soma_bench_compare._arms import ArmResults
from soma_bench_compare._formats import count
from soma_bench_compare._forwarders import has_unmetered_answers
from soma_bench_compare._records import Blocker, Row
from soma_bench_compare._spend import ComparedSpend
from soma_bench_compare._targets import TargetFacts, is_self_reported

_MOST_ESTIMATED = 0.05
"""The share of an arm's weighted tokens that may be an estimate."""

# Each has a place for a number of attempts, such as "3 attempts".
_MESSAGES = {
    "different_tasks": (
        "The arms were given different tasks, which leaves {} missing. Run all on the same tasks."
    ),
    "missing_attempts": (
        "The run is unfinished, with {} not run yet and not counted as lost. Let it end, or resume "
        "it with the same --repetitions for all arms."
    ),
    "duplicate_attempts": "There are several rows for {}. Keep one row for each attempt.",
    "changed_tasks": (
        "{} ran on tasks that have the same id but a different content or setup. Run those again."
    ),
    "different_images": "{} ran in different images that have the same name. Run those again.",
    "infrastructure_errors": "{} hit an infrastructure error and got no verdict. Resume the run.",
    "run_budget": "The run's --max-cost stopped {}. Raise it and resume the run.",
    "ungraded": "There is no verdict for {}. Resume the run with grading.",
    "miner_never_ran": "In {}, the arm's miner was never called.",
    "miner_bypassed": "In {}, some requests went to the model without passing through the miner.",
    "unmetered_traffic": (
        "In {}, the forwarding proxy answered without going through the metering proxy, or never "
        "reached it. See the rows' warnings and errors, and check the proxy's upstream address."
    ),
    "hooks_never_worked": (
        "In {}, the arm's hooks never ran, or failed every time. Check their events, matchers and "
        "commands."
    ),
    "services_failed": (
        "In {}, every call to Jev or the miner's model failed, so the miner ran without it. See "
        "the rows' warnings, and run those attempts again with --redo."
    ),
    "unverified_configuration": (
        "In {}, the command did not report the provider and model that the manifest declares."
    ),
    "unknown_usage": (
        f"Usage is missing in {{}}. It is over {_MOST_ESTIMATED:.0%} of the arm's weighted tokens, "
        "or cannot be estimated. Run those again with --redo unknown-usage."
    ),
}


def attempt_blockers(
    arms: Sequence[ArmResults], matters: Callable[[Row, str], bool] = lambda row, code: True
) -> Iterator[Blocker]:
    """One blocker for each cause, with all the attempts at which it `matters`."""

    def rows_where(applies: Callable[[ArmResults, Result], bool]) -> list[Row]:
        return [arm.row_of(each) for arm in arms for each in arm.results if applies(arm, each)]

    not_given, not_run = _absent_rows(arms)
    rows_by_code = {
        "different_tasks": not_given,
        "missing_attempts": not_run,
        "duplicate_attempts": _repeated_rows(arms),
        "changed_tasks": _rows_that_disagree(arms, _task_hashes),
        "different_images": _rows_that_disagree(arms, lambda result: result.named_images),
        "infrastructure_errors": rows_where(lambda _, result: _hit_a_fault(result)),
        "run_budget": rows_where(lambda _, result: result.set_aside_for == "run_budget"),
        "ungraded": rows_where(lambda _, result: _is_ungraded(result)),
        "miner_never_ran": rows_where(_miner_never_ran),
        "miner_bypassed": rows_where(_miner_was_bypassed),
        "hooks_never_worked": [arm.row_of(each) for arm in arms for each in _without_hooks(arm)],
        "unmetered_traffic": [arm.row_of(result) for arm in arms for result in _unmetered(arm)],
        "services_failed": rows_where(lambda _, result: _service_never_answered(result)),
        "unverified_configuration": rows_where(lambda _, result: _is_unverified(result)),
        "unknown_usage": [arm.row_of(result) for arm in arms for result in _too_uncertain(arm)],
    }
    for code, found in rows_by_code.items():
        if rows := [row for row in found if matters(row, code)]:
            message = _MESSAGES[code].format(count(len(rows), "attempt"))
            yield Blocker(code, message, tuple(dict.fromkeys(row.arm for row in rows)), tuple(rows))


def _absent_rows(arms: Sequence[ArmResults]) -> tuple[list[Row], list[Row]]:
    """The attempts that an arm lacks: at tasks that it was never given, and at its own."""
    wanted: dict[str, int] = defaultdict(int)
    for arm in arms:
        for task, repetitions in arm.planned.items():
            wanted[task] = max(wanted[task], repetitions)
    not_given, not_run = [], []
    for arm in arms:
        present = set(map(arm.row_of, arm.results))
        for task, repetitions in wanted.items():
            if task in arm.spared_tasks:
                continue
            rows = (Row(arm.name, task, number) for number in range(1, repetitions + 1))
            absent = [row for row in rows if row not in present]
            if task in arm.planned:
                not_run += absent
            else:
                not_given += absent
    return not_given, not_run


def _repeated_rows(arms: Sequence[ArmResults]) -> list[Row]:
    counts = Counter(arm.row_of(result) for arm in arms for result in arm.results)
    return [row for row, times in counts.items() if times > 1]


def _rows_that_disagree(
    arms: Sequence[ArmResults], facts_of: Callable[[Result], Mapping[str, str | None]]
) -> list[Row]:
    """The attempts that name a fact which has several values among the attempts at their task."""
    attempts = [(arm.row_of(result), facts_of(result)) for arm in arms for result in arm.results]
    values = defaultdict(set)
    for row, facts in attempts:
        for name, value in facts.items():
            if value:  # an earlier release may not have recorded it
                values[row.task, name].add(value)
    return [
        row for row, facts in attempts if any(len(values[row.task, name]) > 1 for name in facts)
    ]


def _task_hashes(result: Result) -> dict[str, str | None]:
    start = "as a service" if result.ran_as_service else "plain"
    return {"task": result.task_sha256, "files": result.task_files_sha256, "start": start}


def _hit_a_fault(result: Result) -> bool:
    if result.set_aside_for == "infrastructure":
        return True
    return result.evaluation.status == "error" and result.solved is None  # in the oldest rows


def _is_ungraded(result: Result) -> bool:
    if result.set_aside_for or _hit_a_fault(result):  # another blocker names the cause
        return False
    return result.solved is None and not is_scored(result)


def _miner_never_ran(arm: ArmResults, result: Result) -> bool:
    # Results without a record say that a miner was on, but not what it did.
    if arm.miner is None or not arm.is_recorded:
        return False
    failed_before_a_call = result.failure is not None and not result.usage.calls
    if failed_before_a_call or not result.ran_its_course:
        return False
    return result.compression.calls == 0


def _miner_was_bypassed(arm: ArmResults, result: Result) -> bool:
    # The first release counted an agent's own summaries as skipped by the compressor inside it.
    if result.compression.skipped and not arm.setup.own_compressor:
        return True
    # A fault that ended the attempt has counted against the arm, and nothing was sent.
    ended_the_attempt = result.failure is not None and result.failure.kind == "miner"
    return bool(result.compression.failed) and not ended_the_attempt


def _unmetered(arm: ArmResults) -> list[Result]:
    """Those with an answer from elsewhere, or all if the arm's proxy never reached the meter."""
    finished = (each for each in arm.results if each.ran_its_course)
    given_calls = [each for each in finished if each.forwarding and each.compression.calls]
    # A proxy with the wrong upstream has no network, and only fails. That is no verdict on it.
    if not any(each.usage.calls or each.usage.failed_calls for each in given_calls):
        return given_calls
    return [each for each in given_calls if has_unmetered_answers(each)]


def _service_never_answered(result: Result) -> bool:
    if result.services_unanswered:
        return result.failure is None
    # For older rows. The other errors come from limits, which the SOMA network has too.
    has_failed = not {"upstream_error", "timeout"}.isdisjoint(result.service_errors)
    return has_failed and not result.service_usage and result.failure is None


def _without_hooks(arm: ArmResults) -> Iterator[Result]:
    """A hook may find nothing to do in one attempt, but not in all of them."""
    runs = [(each, each.hook_runs) for each in arm.results if each.hook_runs and each.usage.calls]
    any_worked = any(counts.worked for _, counts in runs)
    for result, counts in runs:
        if not counts.worked and (counts.failed or not any_worked):
            yield result


def _is_unverified(result: Result) -> bool:
    facts = TargetFacts.of(result)
    return facts is not None and not facts.configuration_verified


def _too_uncertain(arm: ArmResults) -> Iterator[Result]:
    attempts = [attempt for task in arm.spending.values() for attempt in task]
    total = sum((compared for _, compared in attempts if compared), ComparedSpend())
    estimates_too_much = total.estimated_share > _MOST_ESTIMATED
    for result, compared in attempts:
        if is_self_reported(result):  # such a target gives a cost, and no tokens
            if result.usage.cost is None:
                yield result
        elif has_unmetered_answers(result):  # another blocker names the cause
            continue
        elif compared is None or (compared.estimated and estimates_too_much):
            yield result
