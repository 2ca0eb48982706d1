"""`soma-bench grade` beside the official SWE-bench harness: same rows, same patches, one worker.

    python benchmarks/grading.py ROWS.jsonl [--predictions FILE] [--instance-id ID]...

The rows' images must be on the Docker engine already. The harness is changed in one way: like
ours, its containers get no network. The run fails unless both agree on every test.

Both run one task's tests at a time. Meanwhile ours starts the next container, refreshes git's index
in it, and removes the last one.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import docker

from harness import SOMA_BENCH
from soma_bench import load_run

OFFLINE_HARNESS = """
import functools, runpy
from docker.models.containers import ContainerCollection as containers
containers.create = functools.partialmethod(containers.create, network_mode="none")
runpy.run_module("swebench.harness.run_evaluation", run_name="__main__")
"""
LISTS = ("FAIL_TO_PASS", "PASS_TO_PASS")


def timed(argv, folder):
    started = time.perf_counter()
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        print(done.stderr[-2000:], file=sys.stderr)
    return time.perf_counter() - started


def ours(rows, predictions, ids, folder):
    flags = ["--tasks", rows, "--predictions", predictions, "--output-dir=out", "--concurrency=1"]
    flags += [f"--instance-id={name}" for name in ids]
    seconds = timed([SOMA_BENCH, "grade", *flags], folder)
    reports = {
        r.instance_id: r.evaluation.details.get("report") for r in load_run(folder / "out").results
    }
    return seconds, reports


def official(rows, predictions, ids, folder):
    flags = ["-d", rows, "-p", predictions, "-id", f"benchmark-{os.getpid()}", "--max_workers", "1"]
    seconds = timed([sys.executable, "-c", OFFLINE_HARNESS, *flags, "-i", *ids], folder)
    reports = {}
    for path in (folder / "logs").rglob("report.json"):
        reports |= json.loads(path.read_text())
    return seconds, reports


def outcome(report):
    tests = report.get("tests_status", {})
    return report["resolved"], [sorted(tests[name]["success"]) for name in LISTS if name in tests]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", type=lambda text: Path(text).absolute())
    parser.add_argument("--predictions", type=lambda text: Path(text).absolute())
    parser.add_argument("--instance-id", action="append")
    args = parser.parse_args()
    with args.rows.open("rb") as lines:
        images = {row["instance_id"]: row["image"] for row in map(json.loads, lines)}
    ids = args.instance_id or list(images)
    for name in ids:
        docker.from_env().images.get(images[name])  # a pull would count against whoever ran first

    with tempfile.TemporaryDirectory() as folder:
        given = (args.rows, args.predictions or "gold", ids, Path(folder))
        (our_time, our_reports), (their_time, their_reports) = ours(*given), official(*given)
    for name in ids:
        both = our_reports.get(name), their_reports.get(name)
        if not all(both) or outcome(both[0]) != outcome(both[1]):
            sys.exit(f"{name}: the reports differ, or one is missing.")
    resolved = sum(report["resolved"] for report in our_reports.values())
    print(f"{len(ids)} tasks, {resolved} resolved, the same outcome for every test")
    print(f"official harness  {their_time:6.1f} s")
    print(f"soma-bench grade  {our_time:6.1f} s  ({their_time / our_time:.1f}x faster)")


if __name__ == "__main__":
    main()
