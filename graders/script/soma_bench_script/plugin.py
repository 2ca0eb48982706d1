"""Registers the grader that runs a task's own checks or test script.

`Grading.data` has one of two forms:

- `checks`, a list of argument lists, and `protected_paths`, which must stay as they are in
  `Environment.files`.
- `parser` (`swebench`, `pytest` or `reward`) and `script`, a name in `Grading.files`. With
  `script_text`, the script is written from that. `env` holds its variables, and `needs` says what
  the task asks for that no sandbox has.
"""

from __future__ import annotations

from typing import Literal

from soma_bench import (
    Evaluation,
    Grader,
    Settings,
    Submission,
    Task,
    UsageError,
    hookimpl,
    options,
)

_PARSERS = ("swebench", "pytest", "reward")


class ScriptGrader:
    name = "script"
    summary = "A task folder's own checks, result markers, pytest output or reward file."
    options = ()
    place: Literal["agent"] = "agent"

    def check(self, task: Task, settings: Settings) -> None:
        if fault := _fault(task, settings):
            raise UsageError(fault)

    def grade(self, submission: Submission) -> Evaluation:
        from soma_bench.patches.grading import with_official_verdict
        from soma_bench_script.checks import run_checks
        from soma_bench_script.hidden import run_hidden_tests

        run = run_checks if "checks" in submission.task.grading.data else run_hidden_tests
        return with_official_verdict(run(submission), submission, None)


def _fault(task: Task, settings: Settings) -> str | None:
    data, hidden = task.grading.data, task.grading.files
    if "checks" in data:
        if not data["checks"] or not all(data["checks"]):
            return "it needs at least one check, and none may be empty."
        seed = task.environment.files
        absent = [p for p in data.get("protected_paths", ()) if not (seed and (seed / p).exists())]
        return f"the protected path {absent[0]!r} is not among its files." if absent else None
    if data.get("parser") not in _PARSERS:
        return f"parser_name is {data.get('parser')!r}; use swebench or pytest."
    if needs := data.get("needs"):
        return (
            f"it needs {' and '.join(needs)}, which its sandbox cannot give. "
            "Leave it out with --select or --instance-id."
        )
    if not data.get("script_text") and not (hidden and (hidden / data["script"]).is_file()):
        return f"its test script {data['script']} is missing."
    if data["parser"] == "reward" and settings[options.SANDBOX] == "local":
        return "its tests write to /logs/verifier, so it needs a container. Use --sandbox docker."
    return None


@hookimpl
def soma_bench_graders() -> list[Grader]:
    return [ScriptGrader()]
