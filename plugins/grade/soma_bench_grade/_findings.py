"""Whether a task can tell its own solution from no work at all."""

from attrs import evolve, frozen

from soma_bench import Result, Task, terminal


@frozen(kw_only=True)
class Finding:
    """What `validate` says of one task. The fields are the keys of `--json`."""

    instance_id: str
    valid: bool
    gold: str
    """What the task's own solution came to, in a word or two."""
    no_change: str
    problems: list[str]


def finding_of(task: Task, gold: Result | None, noop: Result | None) -> Finding:
    """Judge a task by its two attempts. Either is None if it was not run."""
    found = (_problem_with_gold(task, gold), _problem_with_no_change(task, gold, noop))
    problems = [" ".join(each.split()) for each in found if each]
    return Finding(
        instance_id=task.benchmark_id,
        valid=not problems,
        gold=_outcome(gold),
        no_change=_outcome(noop),
        problems=problems,
    )


def _problem_with_gold(task: Task, gold: Result | None) -> str | None:
    if not task.has_solution:
        return "There is no gold patch or solution script to check."
    passed = _passed(gold)
    if passed is None:
        return f"The gold solution got no verdict. {_why(gold)}"
    if not passed:
        return f"The gold solution does not resolve it. {_why(gold)}"
    return None


def _problem_with_no_change(task: Task, gold: Result | None, noop: Result | None) -> str | None:
    score = noop.evaluation.score if noop and noop.solved is None else None
    if score and score.gain > 0:
        return (
            f"With no change it scores {score.value:g}, though no work counts as {score.no_work:g}."
        )
    passed = _passed(noop)
    if passed:
        return "It is resolved with no change."
    # One cause that stopped both attempts, such as a missing image, is told once.
    is_told_already = task.has_solution and _why(noop) == _why(gold)
    if passed is None and not is_told_already:
        return f"With no change it got no verdict. {_why(noop)}"
    return None


def _passed(result: Result | None) -> bool | None:
    """A task that is only scored passes with full marks or, if it has none, by beating no work."""
    if result is None:
        return None
    score = result.evaluation.score
    if score is None or result.solved is not None:
        return result.solved
    if score.best is None:
        return score.gain > 0
    return score.gain >= evolve(score, value=score.best).gain


def _outcome(result: Result | None) -> str:
    if result is None:
        return "not run"
    if result.solved is not None:
        return "resolved" if result.solved else "unresolved"
    if score := result.evaluation.score:
        return f"{score.name} {score.value:.3g}"
    return "error"


def _why(result: Result | None) -> str:
    if result is None:
        return "It was not run."
    reason = result.failure.message if result.failure else result.evaluation.reason
    if reason:
        return reason
    failed = [name for group in result.evaluation.tests.values() for name in group.failed]
    if failed:
        return f"Failed: {terminal.some(failed)}."
    return f"The logs are in {result.run_dir}/{result.attempt_dir}."
