"""Grading with the user's own `swebench.harness.run_evaluation`, such as the SWE-rebench fork."""

import json
import os
import re
import shlex
import shutil
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from soma_bench import (
    Evaluation,
    Option,
    Settings,
    Submission,
    Task,
    UsageError,
    log_to,
    options,
    processes,
)
from soma_bench.files import loads
from soma_bench.patches.grading import summary
from soma_bench_swebench import _options, _package, _verdict

_MODULE = "swebench.harness.run_evaluation"
_MODEL = "soma-bench"
_BUILD_SECONDS = 7200
"""Allowed beyond the tests' own limit, since the harness may build or pull images first."""
_CLEAN_UP_SECONDS = 120
_START_SECONDS = 600
_DROPPED_IN_V5: dict[str, Option[Any]] = {
    "namespace": _options.NAMESPACE,
    "cache_level": _options.CACHE_LEVEL,
}
"""Flags that only older harnesses have, each with the option that sets it."""


@frozen
class _Files:
    """What one run of the harness reads and writes."""

    folder: Path
    run_id: str
    instance_id: str

    @property
    def predictions(self) -> Path:
        return self.folder / "predictions.jsonl"

    @property
    def dataset(self) -> Path:
        return self.folder / "local-eval-dataset.jsonl"

    @property
    def stdout(self) -> Path:
        return self.folder / "stdout.log"

    @property
    def stderr(self) -> Path:
        return self.folder / "stderr.log"

    @property
    def results(self) -> Path:
        return self.folder / f"{_MODEL}.{self.run_id}.json"

    @property
    def logs(self) -> Path:
        return self.folder / "logs" / "run_evaluation" / self.run_id / _MODEL / self.instance_id


def check(task: Task, settings: Settings) -> None:
    """Raise `UsageError` if the harness does not start, or the row names no test."""
    root = settings[_options.HARNESS_ROOT]
    if root and not (root / "swebench" / "harness" / "run_evaluation.py").is_file():
        raise UsageError(
            f"{settings.origin(_options.HARNESS_ROOT)}: {root} has no "
            "swebench/harness/run_evaluation.py. Name the top folder of the harness's checkout."
        )
    _verdict.require_tests(task)
    _help(_python(settings), root)


def grade(submission: Submission) -> Evaluation:
    """Run the harness on this one patch, and read its report."""
    task, settings = submission.task, submission.context.settings
    patch = submission.patch or b""
    if not patch.strip():
        return Evaluation(
            status="skipped-empty-patch", resolved=False, reason="The patch is empty."
        )
    try:
        text = patch.decode()
    except UnicodeDecodeError:
        return Evaluation(status="error", reason="The harness takes only patches in UTF-8.")
    files = _write_inputs(submission, text)

    python = _python(settings)
    root = settings[_options.HARNESS_ROOT]
    chosen = {
        "split": "test",
        "max_workers": settings[_options.MAX_WORKERS],
        "cache_level": settings[_options.CACHE_LEVEL],
        "run_id": files.run_id,
        "timeout": max(1, round(submission.timeout)),
        "namespace": _namespace(task, settings),
    }
    unknown = [name for name in _DROPPED_IN_V5 if f"--{name}" not in _help(python, root)]
    known = {name: value for name, value in chosen.items() if name not in unknown}
    argv = _command(python, known, files)
    exit_code = _run(argv, root, files, submission)

    details: dict[str, Any] = {
        **chosen,
        "evaluator": _options.HARNESS_GRADER,
        "dataset_name": str(files.dataset),
        "requested_dataset_name": task.info.get("benchmark"),
        "work_dir": str(files.folder),
        "predictions_path": str(files.predictions),
        "local_dataset_path": str(files.dataset),
        "stdout_log": str(files.stdout),
        "stderr_log": str(files.stderr),
        "report_path": str(files.logs / "report.json"),
        "test_output_path": str(files.logs / "test_output.txt"),
        "results_path": str(files.results),
        "instance_results_path": None,
        "command": shlex.join(argv),
        "exit_code": exit_code,
        "harness_root": str(root) if root else None,
        "harness_python": python,
        "results": _read(files.results),
    }
    evaluation = _evaluation(task, files.logs, details)
    unused = [_DROPPED_IN_V5[name] for name in unknown]
    if given := [option.flag for option in unused if settings.origin(option)]:
        return evolve(evaluation, warnings=(f"This harness has no use for {' or '.join(given)}.",))
    return evaluation


def _write_inputs(submission: Submission, patch: str) -> _Files:
    # The harness reuses any report that it finds, and names its container after the run id.
    task = submission.task
    prefix = submission.context.settings[_options.RUN_ID_PREFIX]
    name = f"{prefix}-{task.instance_id.lower()}-{os.urandom(4).hex()}"
    run_id = re.sub(r"[^\w.-]", "-", name, flags=re.ASCII)
    files = _Files(submission.folder / "harness", run_id, task.instance_id)
    shutil.rmtree(files.folder, ignore_errors=True)
    files.folder.mkdir(parents=True)
    prediction = {
        "instance_id": task.instance_id,
        "model_name_or_path": _MODEL,
        "model_patch": patch,
    }
    # Escaped to ASCII, as `dumps` would not: the harness splits lines at U+2028 too.
    files.predictions.write_text(json.dumps(prediction) + "\n")
    files.dataset.write_text(json.dumps(_row(task.grading.data)) + "\n")
    return files


def _command(python: str, chosen: Mapping[str, object], files: _Files) -> list[str]:
    flags = {
        **chosen,
        "dataset_name": files.dataset,
        "predictions_path": files.predictions,
        "report_dir": files.folder,
        "instance_ids": files.instance_id,
    }
    argv = [python, "-m", _MODULE]
    for name, value in flags.items():
        argv += [f"--{name}", str(value)]
    return argv


def _run(argv: list[str], root: Path | None, files: _Files, submission: Submission) -> int | None:
    with log_to(files.stdout) as stdout, log_to(files.stderr) as stderr:
        done = processes.run(
            argv,
            cwd=files.folder,
            env=_environment(root),
            stdout=stdout,
            stderr=stderr,
            timeout=submission.timeout + _BUILD_SECONDS,
            stop=submission.context.stop,
            # An interrupt, unlike a kill, lets the harness remove its container. It does that
            # only when the tests in there have ended.
            ask_first=signal.SIGINT,
            grace=submission.timeout + _CLEAN_UP_SECONDS,
        )
    return done.exit_code


def _evaluation(task: Task, logs: Path, details: dict[str, Any]) -> Evaluation:
    """The harness writes no report for a patch that does not apply or hangs, so its log decides."""
    report = _read(logs / "report.json").get(task.instance_id)
    log = ""
    with suppress(OSError):
        log = (logs / "run_instance.log").read_text(encoding="utf-8", errors="replace")
    reason = None
    if isinstance(report, dict) and isinstance(report.get("resolved"), bool):
        details["report"] = report
    elif ">>>>> Patch Apply Failed" in log:
        report = {"resolved": False}
        reason = "The patch does not apply."
    elif "Test timed out after" in log:
        report = {"resolved": False, "patch_successfully_applied": True}
        reason = f"The tests were stopped by --grade-timeout ({details['timeout']} s)."
        details["timed_out"] = True
    else:
        reason = f"The harness wrote no report. See its logs in {details['work_dir']}."
        return Evaluation(status="error", reason=reason, details=details)
    details["summary"] = summary(
        report.get("tests_status") or _verdict.all_failed(task.grading.data),
        resolved=report["resolved"],
        applied=bool(report.get("patch_successfully_applied")),
        exists=True,
    )
    return Evaluation(
        status="completed", resolved=report["resolved"], reason=reason, details=details
    )


def _row(data: Mapping[str, Any]) -> dict[str, Any]:
    """The row, with the repository importable for a test command that is plain pytest."""
    match data.get("install_config"):
        case {"test_cmd": str(command), **rest} if re.match(r"(python3? -m )?pytest\b", command):
            command = f"PYTHONPATH=/testbed${{PYTHONPATH:+:$PYTHONPATH}} {command}"
            return {**data, "install_config": {**rest, "test_cmd": command}}
    return dict(data)


def _namespace(task: Task, settings: Settings) -> str:
    if (chosen := settings[_options.NAMESPACE]) is not None:
        return chosen
    benchmark = str(task.info.get("benchmark") or "").lower()
    return "swerebench" if benchmark.endswith("swe-rebench-leaderboard") else ""


def _python(settings: Settings) -> str:
    wanted = settings[_options.HARNESS_PYTHON] or sys.executable
    if found := shutil.which(os.path.expanduser(wanted)):  # noqa: PTH111 (keeps "~typo" as text)
        return str(Path(found).absolute())
    raise UsageError(f"{settings.origin(_options.HARNESS_PYTHON)}: {wanted} is not a program.")


def _environment(root: Path | None) -> dict[str, str]:
    """Ours without the model's key, and with the user's checkout first on the path."""
    env = {name: value for name, value in os.environ.items() if name not in options.API_KEY.env}
    if root:
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(root), env.get("PYTHONPATH")]))
    return env | {"PYTHONUTF8": "1"}


@cache
def _help(python: str, root: Path | None) -> str:
    """The harness's help, which proves that it starts and shows which flags it has."""
    argv = [python, "-m", _MODULE, "--help"]
    done = processes.run(argv, env=_environment(root), timeout=_START_SECONDS)
    if done.exit_code != 0:
        cause = _package.last_line(done.stderr)
        if done.timed_out:
            cause = f"it did not start in {_START_SECONDS} s."
        raise UsageError(
            f"{python} cannot run {_MODULE}: {cause}",
            remedy="Install the harness there, or name another with "
            f"{_options.HARNESS_PYTHON.flag} and {_options.HARNESS_ROOT.flag}.",
        )
    return done.stdout.decode(errors="replace")


def _read(path: Path) -> dict[str, Any]:
    """The object in one of the harness's files, or an empty one if it wrote none."""
    with suppress(OSError, ValueError):
        if isinstance(found := loads(path.read_bytes()), dict):
            return found
    return {}
