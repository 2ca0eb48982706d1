"""Running a row's test script, and telling a verdict from a fault."""

import re
import shlex
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from attrs import define, evolve

from soma_bench import Completed, Evaluation, Submission, log_to
from soma_bench.files import dumps, write_atomically
from soma_bench.patches import Applied, split
from soma_bench.patches.grading import misses_network, summary
from soma_bench_swebench import _network, _verdict

MAX_LOG_BYTES = 256 << 20
_START = ">>>>> Start Test Output"
_END = ">>>>> End Test Output"
# Exit codes, as a shell and `timeout` give them.
_TIMED_OUT = 124
_COULD_NOT_START = (126, 127)
# Readers of the row expect these, though only a run of the harness itself gives them a value.
_HARNESS_FIELDS = (
    "split",
    "predictions_path",
    "local_dataset_path",
    "stdout_log",
    "stderr_log",
    "results_path",
    "instance_results_path",
    "namespace",
    "cache_level",
    "max_workers",
    "harness_root",
    "harness_python",
    "results",
)


@define
class ScriptRun:
    """One run of the test script on a sandbox that holds the patch."""

    submission: Submission
    applied: Applied
    details: dict[str, Any]
    official: bool
    """Go by the official rules alone."""

    @property
    def _log(self) -> Path:
        return self.submission.folder / "test_output.txt"

    @property
    def _row(self) -> Mapping[str, Any]:
        return self.submission.task.grading.data

    def evaluate(self, script: str) -> Evaluation:
        """Run the script. Where it breaks down, the failure is in doubt."""
        self.details.update(_facts(self.submission))
        if not self.applied.ok:
            return self._verdict(False, "The patch does not apply.")
        started = time.monotonic()
        done, is_log_cut = self._run_script(script)
        # The package's parsers read text, and stop at a byte that is not UTF-8.
        text = self._log.read_bytes().decode(errors="replace")
        self._log.write_bytes(text.encode())
        self.details.update(test_output_path=str(self._log), timed_out=done.timed_out)
        if done.timed_out:
            reason = (
                f"The tests were stopped after {time.monotonic() - started:.0f} s by "
                f"--grade-timeout ({self.submission.timeout:g} s)."
            )
            self.details["exit_code"] = _TIMED_OUT
            return self._in_doubt("time", reason)
        if done.exit_code is None:
            return self._error("The test script was stopped.")
        if _END not in text:
            return self._in_doubt("crash", f"The test script ended early, with {done.complaint()}.")
        if is_log_cut:
            reason = f"The tests printed over the limit of {MAX_LOG_BYTES >> 20} MiB."
            return self._in_doubt("crash", reason)
        if not self.official and _hidden_tests_did_not_apply(text):
            return self._in_doubt("crash", "The hidden tests do not apply.")
        return self._judge(text)

    def _run_script(self, script: str) -> tuple[Completed, bool]:
        """How it ended, and whether its log was cut for its size."""
        sandbox = self.submission.sandbox()
        content = script.encode(errors="replace")
        argv = ["bash", f"{sandbox.scratch}/eval.sh"]
        self.details["command"] = shlex.join(argv)
        write_atomically(self.submission.folder / "eval.sh", content)
        sandbox.write(argv[1], content)
        with log_to(self._log, limit=MAX_LOG_BYTES) as sink:
            done = sandbox.run(
                argv,
                stdout=sink,
                merge_output=True,
                timeout=self.submission.timeout,
                stop=self.submission.context.stop,
            )
        return done, bool(sink.dropped)

    def _judge(self, text: str) -> Evaluation:
        found = _verdict.read(self._row, self._log, official=self.official, source_of=self._source)
        report = found.report
        file = self.submission.folder / "report.json"
        self.details["exit_code"] = found.exit_code
        if found.exit_code in _COULD_NOT_START and not found.reported and not self.official:
            return self._in_doubt("crash", "The test command could not be started.")
        file.write_bytes(dumps({self.submission.task.instance_id: report}, indent=True))
        self.details.update(
            report=report,
            report_path=str(file),
            missing_tests=found.missing,
            reported_test_count=found.reported,
        )
        if report["resolved"] != found.official_resolved:
            self.details["official_resolved"] = found.official_resolved
        lists = report.get("tests_status")
        reason = None if lists else "The log holds no usable test results."
        evaluation = self._verdict(report["resolved"], reason, lists)
        if evaluation.resolved:
            return evaluation
        # Not the whole log: with no network, the script's own `pip install` always complains.
        output = text.partition(_START)[2]
        patch = self.submission.patch or b""
        if misses_network(output) or _network.lacks_new_dependency(patch, output):
            return evolve(evaluation, doubt="network")
        return evolve(evaluation, doubt=found.doubt)

    def _in_doubt(self, doubt: Literal["time", "crash"], reason: str) -> Evaluation:
        return evolve(self._verdict(False, reason), doubt=doubt)

    def _source(self, path: str) -> bytes:
        sandbox = self.submission.sandbox()
        content = sandbox.read(f"{sandbox.workdir}/{path}") or b""
        return content + _hidden_part(self._row, path)

    def _verdict(
        self, resolved: bool, reason: str | None, lists: Mapping[str, Any] | None = None
    ) -> Evaluation:
        lists = lists or _verdict.all_failed(self._row)
        self.details["summary"] = summary(
            {name: lists[name] for name in _verdict.LISTS},
            resolved=resolved,
            applied=self.applied.ok,
            exists=bool((self.submission.patch or b"").strip()),
        )
        return Evaluation(
            status="completed", resolved=resolved, reason=reason, details=self.details
        )

    def _error(self, reason: str) -> Evaluation:
        return Evaluation(status="error", reason=f"{reason} See {self._log}.", details=self.details)


def _facts(submission: Submission) -> dict[str, Any]:
    task, context = submission.task, submission.context
    return dict.fromkeys(_HARNESS_FIELDS) | {
        "evaluator": "swebench",
        "dataset_name": task.info.get("benchmark"),
        "requested_dataset_name": task.info.get("benchmark"),
        "run_id": context.run_id,
        "test_image": (task.grading.environment or task.environment).image,
        "network": submission.network or "none",
        "timeout": submission.timeout,
        "work_dir": str(submission.folder),
    }


def _hidden_part(row: Mapping[str, Any], path: str) -> bytes:
    """The test patch's part for one file, which the script has taken back by its end."""
    test_patch = str(row.get("test_patch", "")).encode(errors="replace")
    return b"".join(change.text for change in split(test_patch) if path in change.paths)


def _hidden_tests_did_not_apply(log: str) -> bool:
    """The script goes on after its `git apply` fails, so only its trace shows that."""
    found = re.search(r"^\+ git apply .*\n((?:[^+].*\n)*)", log.partition(_START)[0], re.MULTILINE)
    return bool(found and re.search(r"^(error|fatal): ", found[1], re.MULTILINE))
