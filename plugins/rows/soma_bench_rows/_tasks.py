"""One row, one task."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Callable, Iterable
from typing import Any

from attrs import evolve

from soma_bench import Grading, Settings, Task
from soma_bench.files import Problems, Record
from soma_bench_rows import _prompts
from soma_bench_rows._fields import Fields, identified, is_soma_row
from soma_bench_rows._images import environments
from soma_bench_rows._options import BENCHMARK_TYPE, HINTS


def tasks_from_rows(
    records: Iterable[Record],
    settings: Settings,
    problems: Problems,
    *,
    benchmark: str | None = None,
) -> list[Task]:
    """The tasks of SWE-bench style or SOMA rows, for the `--benchmark-type` in `settings`.

    A faulty row is added to `problems` and left out. Each task keeps its whole row as
    `grading.data`.
    """
    shape = _SHAPES[settings[BENCHMARK_TYPE]]
    tasks = []
    for instance_id, record in identified(records, problems):
        fields = Fields(record, problems)
        task = shape(_solve_task(instance_id, fields, settings, benchmark), fields)
        if not fields.faulty:
            tasks.append(task)
    return tasks


def _solve_task(
    instance_id: str, fields: Fields, settings: Settings, benchmark: str | None
) -> Task:
    issue, hints = fields.text("problem_statement"), fields.text("hints_text")
    if "problem_statement" not in fields.row and not hints:
        fields.fault("problem_statement", "missing; it is the text that the agent is given")
    if not settings[HINTS]:
        hints = ""
    no_text = f"{fields.where}: problem_statement: empty; it is the text that the agent is given"
    agent, grading = environments(instance_id, fields, settings, benchmark)
    soma = is_soma_row(fields.row)
    data = fields.row | {"instance_id": instance_id} | _test_lists(fields)
    if soma:
        data |= _test_commands(fields)
    return Task(
        instance_id=instance_id,
        prompt=_prompts.solve_prompt(instance_id, issue, hints),
        environment=agent,
        grading=Grading(grader="run_tests" if soma else "swebench", data=data, environment=grading),
        gold_patch=fields.text("patch") or None,
        refusal=None if issue or hints else no_text,
        repository=fields.word("repo") or None,
        base_commit=fields.word("base_commit") or None,
        info={
            "repo": fields.word("repo") or None,
            "base_commit": fields.word("base_commit") or None,
            "benchmark": benchmark,
        },
    )


def _test_lists(fields: Fields) -> dict[str, list[str]]:
    """A list that the row lacks stays absent, so that a grader can tell it from an empty one."""
    return {
        name: fields.texts(name) or fields.texts(name.lower())
        for name in ("FAIL_TO_PASS", "PASS_TO_PASS")
        if name in fields.row or name.lower() in fields.row
    }


def _test_commands(fields: Fields) -> dict[str, Any]:
    fields.text("test_patch")
    names = ("run_tests", "report_path", "test_command")
    found = {name: fields.word(f"images.test.{name}", name) for name in names}
    return {name: value for name, value in found.items() if value} | {
        "images": fields.mapping("images")
    }


def _as_edit(task: Task, fields: Fields) -> Task:
    files = fields.texts("ground_truth.modified_core_files") or _changed(task.gold_patch or "")
    if not files:
        fields.fault(
            "ground_truth.modified_core_files",
            "missing, and there is no patch either; swe_explorer_edit names the files to change",
        )
    return evolve(task, prompt=_prompts.edit_prompt(_issue(fields), files))


def _as_explore(task: Task, fields: Fields) -> Task:
    truth = fields.mapping("ground_truth")
    if not truth:
        fields.fault("ground_truth", "missing; swe_explorer_explore is scored against it")
    regions = shlex.quote(json.dumps(truth.get("read_core_regions") or []))
    return evolve(
        task,
        prompt=_prompts.explore_prompt(_issue(fields)),
        grading=Grading(grader="explore", data={**task.grading.data, "ground_truth": truth}),
        gold_patch=None,
        gold_script=f"printf '%s\\n' {regions} > {_prompts.EXPLORE_RESULT}\n",
        outputs=(_prompts.EXPLORE_RESULT,),
    )


def _issue(fields: Fields) -> str:
    if not (issue := fields.text("problem_statement")):
        fields.fault("problem_statement", "empty; it is the text that the agent is given")
    return issue


def _changed(patch: str) -> list[str]:
    headers = re.findall(
        r'^--- "?(?:a/)?([^\t\r\n"]+).*\n\+\+\+ "?(?:b/)?([^\t\r\n"]+)', patch, re.M
    )
    return list(dict.fromkeys(path for pair in headers for path in pair if path != "/dev/null"))


_SHAPES: dict[str, Callable[[Task, Fields], Task]] = {
    "swebench_verified": lambda task, _: task,
    "swe_explorer_edit": _as_edit,
    "swe_explorer_explore": _as_explore,
}
