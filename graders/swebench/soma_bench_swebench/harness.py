"""Grading with the user's own `swebench.harness.run_evaluation`, such as the SWE-rebench fork."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from attrs import evolve

from soma_bench import Evaluation, Option, Settings, Submission, Task, UsageError, options
from soma_bench.files import loads
from soma_bench.patches.grading import summary
from soma_bench_swebench import _options, verdict

_MODULE = "swebench.harness.run_evaluation"
_MODEL = "soma-bench"
_BUILD_SECONDS = 7200
"""Allowed beyond the tests' own limit, since the harness may build or pull images first."""


def check(task: Task, settings: Settings) -> None:
    root = settings[_options.HARNESS_ROOT]
    if root and not (root / "swebench" / "harness" / "run_evaluation.py").is_file():
        raise UsageError(
            f"{settings.origin(_options.HARNESS_ROOT)}: {root} has no "
            "swebench/harness/run_evaluation.py. Name the top folder of the harness's checkout."
        )
    verdict.require_tests(task)
    _help(_python(settings), root)


def grade(submission: Submission) -> Evaluation:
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
    # The harness reuses any report that it finds, and names its container after the run id.
    folder = submission.folder / "harness"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    name = f"{settings[_options.RUN_ID_PREFIX]}-{task.instance_id.lower()}-{os.urandom(4).hex()}"
    run_id = re.sub(r"[^\w.-]", "-", name, flags=re.ASCII)
    predictions, dataset = folder / "predictions.jsonl", folder / "local-eval-dataset.jsonl"
    prediction = {
        "instance_id": task.instance_id,
        "model_name_or_path": _MODEL,
        "model_patch": text,
    }
    # Escaped to ASCII, since the harness splits lines at U+2028 too.
    predictions.write_text(_ascii_json(prediction))
    dataset.write_text(_ascii_json(_row(task.grading.data)))

    python, root = _python(settings), settings[_options.HARNESS_ROOT]
    shown = {
        "split": "test",
        "max_workers": settings[_options.MAX_WORKERS],
        "cache_level": settings[_options.CACHE_LEVEL],
        "run_id": run_id,
        "timeout": max(1, round(submission.timeout)),
        "namespace": _namespace(task, settings),
    }
    files = {"dataset_name": dataset, "predictions_path": predictions, "report_dir": folder}
    flags = {**shown, **files, "instance_ids": task.instance_id}
    # swebench 5 dropped these two.
    given: dict[str, Option[Any]] = {
        "namespace": _options.NAMESPACE,
        "cache_level": _options.CACHE_LEVEL,
    }
    unknown = [name for name in given if f"--{name}" not in _help(python, root)]
    argv = [python, "-m", _MODULE]
    argv += [str(x) for name in flags if name not in unknown for x in (f"--{name}", flags[name])]
    exit_code = _run(argv, root, folder, submission)

    logs = folder / "logs" / "run_evaluation" / run_id / _MODEL / task.instance_id
    results = folder / f"{_MODEL}.{run_id}.json"
    details: dict[str, Any] = {
        **shown,
        "evaluator": "swebench_harness",
        "dataset_name": str(dataset),
        "requested_dataset_name": task.info.get("benchmark"),
        "work_dir": str(folder),
        "predictions_path": str(predictions),
        "local_dataset_path": str(dataset),
        "stdout_log": str(folder / "stdout.log"),
        "stderr_log": str(folder / "stderr.log"),
        "report_path": str(logs / "report.json"),
        "test_output_path": str(logs / "test_output.txt"),
        "results_path": str(results),
        "instance_results_path": None,
        "command": shlex.join(argv),
        "exit_code": exit_code,
        "harness_root": root and str(root),
        "harness_python": python,
        "results": _read(results),
    }
    evaluation = _evaluation(task, logs, details)
    if lost := [given[name].flag for name in unknown if settings.origin(given[name])]:
        return evolve(evaluation, warnings=(f"This harness has no use for {' or '.join(lost)}.",))
    return evaluation


def _evaluation(task: Task, logs: Path, details: dict[str, Any]) -> Evaluation:
    report = _read(logs / "report.json").get(task.instance_id)
    log = ""
    with suppress(OSError):
        log = (logs / "run_instance.log").read_text(encoding="utf-8", errors="replace")
    reason = None
    if isinstance(report, dict) and isinstance(report.get("resolved"), bool):
        details["report"] = report
    elif ">>>>> Patch Apply Failed" in log:
        report, reason = {"resolved": False}, "The patch does not apply."
    elif "Test timed out after" in log:
        report = {"resolved": False, "patch_successfully_applied": True}
        reason = f"The tests were stopped by --grade-timeout ({details['timeout']} s)."
        details["timed_out"] = True
    else:
        reason = f"The harness wrote no report. See its logs in {details['work_dir']}."
        return Evaluation(status="error", reason=reason, details=details)
    details["summary"] = summary(
        report.get("tests_status") or verdict.all_failed(task.grading.data),
        resolved=report["resolved"],
        applied=bool(report.get("patch_successfully_applied")),
        exists=True,
    )
    return Evaluation(
        status="completed", resolved=report["resolved"], reason=reason, details=details
    )


def _run(argv: list[str], root: Path | None, folder: Path, submission: Submission) -> int:
    with (folder / "stdout.log").open("wb") as out, (folder / "stderr.log").open("wb") as err:
        process = subprocess.Popen(
            argv,
            cwd=folder,
            env=_environment(root),
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            start_new_session=True,
        )
    # An interrupt, unlike a kill, lets the harness remove its container.
    with submission.context.stop.calling(lambda: process.send_signal(signal.SIGINT)):
        try:
            return process.wait(submission.timeout + _BUILD_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            return process.wait()


def _row(data: Mapping[str, Any]) -> dict[str, Any]:
    """The row, with the repository importable for a test command that is plain pytest."""
    config = data.get("install_config")
    command = config.get("test_cmd") if isinstance(config, dict) else None
    if (
        isinstance(config, dict)
        and isinstance(command, str)
        and re.match(r"(python3? -m )?pytest\b", command)
    ):
        command = f"PYTHONPATH=/testbed${{PYTHONPATH:+:$PYTHONPATH}} {command}"
        return {**data, "install_config": {**config, "test_cmd": command}}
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
    env = {name: value for name, value in os.environ.items() if name not in options.API_KEY.env}
    if root:
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(root), env.get("PYTHONPATH")]))
    return env | {"PYTHONUTF8": "1"}


@cache
def _help(python: str, root: Path | None) -> str:
    """The harness's help, which proves that it starts and shows which flags it has."""
    argv = [python, "-m", _MODULE, "--help"]
    done = subprocess.run(
        argv, env=_environment(root), stdin=subprocess.DEVNULL, capture_output=True
    )
    if done.returncode != 0:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UsageError(
            f"{python} cannot run {_MODULE}: {cause}\nInstall the harness there, or name another "
            "with --swerebench-harness-python and --swerebench-harness-root."
        )
    return done.stdout.decode(errors="replace")


def _ascii_json(value: object) -> str:
    return json.dumps(value) + "\n"


def _read(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        if isinstance(found := loads(path.read_bytes()), dict):
            return found
    return {}
