"""What the tabs Tests and Logs show of an attempt."""

from __future__ import annotations

from typing import Any

from soma_bench import Evaluation, Result
from soma_bench.layout import AttemptFolder
from soma_bench_compare._report.evidence import Evidence, outline
from soma_bench_compare._report.failed import what_failed
from soma_bench_compare._report.passages import plain, telling_part
from soma_bench_compare._report.texts import LONGEST_TEXT, clipped, read_clipped

_MOST_FILES = 8
_LONGEST_FAILED_LOG = 50_000
_LAST_WORDS = 2_000
_WITHOUT_TESTS = {
    "error": "Grading broke down.",
    "skipped-empty-patch": "No test was run.",
    "disabled": "It was not graded.",
    "unavailable": "It could not be graded.",
    "not-evaluated": "It was not graded.",
}


def grading_json(result: Result, folder: AttemptFolder | None) -> dict[str, Any]:
    """Keys that would be empty are left out, since there is one of these for each attempt."""
    evaluation = result.evaluation
    evidence = Evidence(folder, evaluation.details)
    failed, unnamed = ([], 0) if result.solved else what_failed(evaluation, evidence)
    with_failures = {each.file for each in failed}
    names = sorted(evidence.files, key=lambda name: name not in with_failures)
    room = {each.file: _LONGEST_FAILED_LOG for each in failed if each.is_guess}
    found = {
        "verdict": plain(" ".join(filter(None, [_verdict(evaluation), evaluation.reason]))),
        "counts": _counts(evaluation),
        "lastWords": folder and result.failure and _last_words(folder),
        "failed": [(each.name, each.note, each.file, each.text) for each in failed],
        "unnamed": unnamed,
        "files": [
            (name, plain(read_clipped(evidence.files[name], room.get(name, LONGEST_TEXT)) or ""))
            for name in names[:_MOST_FILES]
        ],
        "otherFiles": names[_MOST_FILES:],
        "findings": clipped(outline(evaluation.details)),
    }
    return {key: value for key, value in found.items() if value}


def logs_json(folder: AttemptFolder) -> list[tuple[str, str]]:
    """The name and the text of each log that is not empty."""
    paths = (folder.traceback, folder.stdout, folder.stderr)
    texts = ((path.name, read_clipped(path)) for path in paths)
    return [(name, plain(text)) for name, text in texts if text]


def _verdict(evaluation: Evaluation) -> str:
    if evaluation.status != "completed":
        return _WITHOUT_TESTS.get(evaluation.status, f"Grading: {evaluation.status}.")
    if evaluation.resolved is None:
        return "It was graded."
    return "It passed its grading." if evaluation.resolved else "It failed its grading."


def _counts(evaluation: Evaluation) -> list[tuple[str, str]]:
    found = [
        (name.replace("_", " "), f"{group.passed} of {group.total} passed")
        for name, group in evaluation.tests.items()
    ]
    if score := evaluation.score:
        best = "" if score.best is None else f" of {score.best:g}"
        found.append((score.name, f"{score.value:.4g}{best}"))
    return found


def _last_words(folder: AttemptFolder) -> tuple[str, str] | None:
    """Of an attempt that did not end well: the file most likely to say why, and its part."""
    for path in (folder.traceback, folder.stderr):
        if text := plain(read_clipped(path, 1 << 20) or "").strip():
            return path.name, telling_part(text, _LAST_WORDS)
    return None
