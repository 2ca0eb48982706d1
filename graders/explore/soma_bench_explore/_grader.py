"""Scoring one attempt."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from attrs import asdict

from soma_bench import Evaluation, InfrastructureError, Score, Submission
from soma_bench.files import dumps
from soma_bench_explore import _answer
from soma_bench_explore._regions import Region, Truth
from soma_bench_explore._scores import scores

# Prints a line for each path on its input: the number of lines, or "-" if there is no such file.
_COUNT_LINES = """while IFS= read -r path; do
    if [ -f "./$path" ]; then awk 'END { print NR }' < "./$path" || echo -; else echo -; fi
done"""


def grade(submission: Submission) -> Evaluation:
    """Score the agent's regions. An agent that names none scores 0."""
    truth = Truth.of(submission.task.grading.data["ground_truth"])
    source, entries, reason = _find_answer(submission)
    roots = [submission.task.environment.workdir or "/testbed"]
    regions = [region for entry in entries if (region := Region.of(entry, roots))]

    path = submission.folder / "regions.json"
    path.write_bytes(dumps([asdict(region) for region in regions], indent=True))
    open_ended = sorted({region.path for region in (*regions, *truth.core) if region.is_open})
    lengths: dict[str, int] = {}
    if open_ended and regions:  # only then is a sandbox worth starting
        lengths = _lengths(submission, open_ended)
    details: dict[str, Any] = {
        "evaluator": "explore",
        "scores": scores(regions, truth, lengths),
        "regions_source": source,
        "regions_path": str(path),
        "region_count": len(regions),
        "skipped_entries": len(entries) - len(regions),
    }
    if open_ended:
        details["scores_without_file_lengths"] = scores(regions, truth, {})
    score = Score(details["scores"]["f1_score"], name="f1_score", best=1)
    return Evaluation(status="completed", score=score, reason=reason, details=details)


def _find_answer(submission: Submission) -> tuple[str | None, list[Any], str | None]:
    """Where the agent's entries were found, the entries, and what a reader should know."""
    name = next(iter(submission.task.outputs), "file")
    content = submission.outputs.get(name)
    if content is None:
        fault = f"The agent wrote no {name}"
    elif (entries := _answer.from_file(content)) is not None:
        return "file", entries, None
    else:
        fault = f"{name} holds no JSON list"
    # The grader's folder lies directly in the attempt's, which has the recording.
    if entries := _answer.from_trajectory(submission.folder.parent):
        return "trajectory", entries, f"{fault}; the regions are from its messages."
    return None, [], f"{fault}, and its messages name no regions."


def _lengths(submission: Submission, paths: Sequence[str]) -> dict[str, int]:
    """Counted in a fresh sandbox, so that the agent's edits change nothing."""
    paths = [path for path in paths if not path.startswith(("/", "../"))]
    names = "".join(f"{path}\n" for path in paths).encode()
    done = submission.sandbox().run(
        ["sh", "-c", _COUNT_LINES], stdin=names, timeout=submission.timeout
    )
    counts = done.stdout.split()
    if done.exit_code != 0 or done.stderr or len(counts) != len(paths):
        raise InfrastructureError(f"Could not count the lines of files: {done.complaint()}")
    return {path: int(count) for path, count in zip(paths, counts, strict=True) if count != b"-"}
