"""Whether each task can tell its own solution from no work at all."""

import json
import os
import shlex
import sys
import time
from collections.abc import Iterator
from typing import Any

from attrs import evolve

from soma_bench import (
    Arm,
    Attempt,
    ExitCode,
    Plan,
    Registry,
    Result,
    Settings,
    Task,
    choose_folder,
    execute,
    options,
    run_plan,
    terminal,
)
from soma_bench.own_files import OwnFiles
from soma_bench.terminal import columns
from soma_bench_grade._grade import GOLD, has_gold

NOOP = Arm("noop", "noop")


def validate(registry: Registry, settings: Settings) -> int:
    # A new folder each time, since a resumed check would miss an image that has been rebuilt.
    purpose = f"validate-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    chosen = choose_folder(registry, settings.replace(grade_empty=True), purpose)
    tasks = chosen.tasks
    attempts = [
        Attempt(t, arm) for t in tasks for arm in (GOLD, NOOP) if arm is NOOP or has_gold(t)
    ]
    plan = Plan(attempts, chosen.settings, chosen.folder, chosen.source)
    if settings[options.DRY_RUN]:
        return run_plan(registry, plan)

    run = execute(registry, plan)
    results = {result.key: result for result in run.iter_results()}
    findings = [
        _finding(task, *(results.get((task.benchmark_id, arm.name, 1)) for arm in (GOLD, NOOP)))
        for task in tasks
    ]
    valid = [each["instance_id"] for each in findings if each["valid"]]
    names = "".join(f"{name}\n" for name in valid).encode(errors="replace")
    listing = OwnFiles(run.folder).write("valid-tasks.txt", names)
    if settings[options.JSON]:
        counts = {"task_count": len(tasks), "valid_count": len(valid)}
        print(json.dumps({"output_dir": str(run.folder), **counts, "tasks": findings}, indent=2))
    else:
        rows = [
            [f["instance_id"], f["gold"], f["no_change"], " ".join(f["problems"]) or "valid"]
            for f in findings
        ]
        print(columns([["task", "gold", "no change", "finding"], *rows]))
        print(f"{len(valid)} of {len(tasks)} tasks are valid. Results: {run.output}")
        if 0 < len(valid) < len(tasks):
            print(f"To run only those: --select {shlex.quote(str(listing))}")
    if run.halted:
        print(f"The check stopped early: {terminal.printable(run.halted)}", file=sys.stderr)
    return ExitCode.OK if len(valid) == len(tasks) else ExitCode.INCOMPLETE


def _finding(task: Task, gold: Result | None, noop: Result | None) -> dict[str, Any]:
    problems = [" ".join(each.split()) for each in _problems(task, gold, noop)]
    return {
        "instance_id": task.benchmark_id,
        "valid": not problems,
        "gold": _word(gold),
        "no_change": _word(noop),
        "problems": problems,
    }


def _problems(task: Task, gold: Result | None, noop: Result | None) -> Iterator[str]:
    if not has_gold(task):
        yield "There is no gold patch or solution script to check."
    elif _passed(gold) is None:
        yield f"The gold solution got no verdict. {_why(gold)}"
    elif not _passed(gold):
        yield f"The gold solution does not resolve it. {_why(gold)}"
    idle = noop and noop.solved is None and noop.evaluation.score
    if idle and idle.gain > 0:
        yield f"With no change it scores {idle.value:g}, though no work counts as {idle.no_work:g}."
    elif _passed(noop):
        yield "It is resolved with no change."
    elif _passed(noop) is None and (_why(noop) != _why(gold) or not has_gold(task)):
        yield f"With no change it got no verdict. {_why(noop)}"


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


def _word(result: Result | None) -> str:
    if result is None:
        return "not run"
    if result.solved is None and (score := result.evaluation.score):
        return f"{score.name} {score.value:.3g}"
    return {True: "resolved", False: "unresolved", None: "error"}[_passed(result)]


def _why(result: Result | None) -> str:
    if result is None:
        return "It was not run."
    if reason := result.failure.message if result.failure else result.evaluation.reason:
        return reason
    lists = result.evaluation.details.get("summary", {})
    failed = [
        test
        for name in ("fail_to_pass", "pass_to_pass")
        for test in lists.get(name, {}).get("failed_tests", ())
    ]
    more = f" and {len(failed) - 3} more" if failed[3:] else ""
    return f"Failed: {', '.join(failed[:3])}{more}." if failed else f"See {result.attempt_dir}."
