"""Made-up runs, for checking what the scorecard makes of each kind of row."""

import json
import subprocess

from attrs import evolve

from soma_bench import CallFigures, Compression, Evaluation, Registry, Result, Settings, Usage
from support import SOMA_BENCH, clean_env


def usage(tokens=1000, cost=0.1):
    return Usage(
        input_tokens=tokens, cost=cost, calls=2, known_tokens=tokens, known_cost=cost or 0.0
    )


def figures(prompt, reads, cost):
    sizes = {"size": 800, "reply_size": 0, "shared_size": 0, "shared_text_size": 0}
    rest = {"host": None, "kind": "whole", "has_cache_marks": False, "follows": None}
    counts = {"cache_creation_tokens": 0, "output_tokens": prompt and 0}
    return CallFigures(
        prompt_tokens=prompt, cache_read_tokens=reads, cost=cost, **sizes, **rest, **counts
    )


def result(task, arm, solved=True, repetition=1, **fields):
    miner = None if arm == "baseline" else arm
    plain = Result(
        instance_id=str(task),
        benchmark_id=str(task),
        runtime_backend="agent",
        arm=arm,
        repetition=repetition,
        model="made-up",
        usage=usage(),
        compression=Compression(miner=miner, calls=2, changed=1) if miner else Compression(),
        evaluation=Evaluation(status="completed", resolved=solved),
        seconds={"run": 3.0},
        task_sha256=f"hash of {task}",
        attempt_dir=f"instances/{task}/{arm}@{repetition}",
    )
    return evolve(plain, **fields)


def arm(name, outcomes, **fields):
    """One attempt on each of the tasks 0, 1, ..."""
    return [result(task, name, bool(solved), **fields) for task, solved in enumerate(outcomes)]


def write_run(folder, results, **every_arm):
    arms = {
        each.arm: {
            "backend": each.runtime_backend,
            "agent": {"version": "1.0"},
            "miner": each.compression.miner and {"name": each.compression.miner, "sha256": "0"},
            "model": each.model,
            "repetitions": max(other.repetition for other in results),
            "settings": {"max_calls": 500},
        }
        | every_arm
        for each in results
    }
    tasks = {each.benchmark_id: each.task_sha256 for each in results}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "run.json").write_text(
        json.dumps({"format_version": 1, "arms": arms, "tasks": tasks})
    )
    (folder / "output.jsonl").write_text("".join(json.dumps(r.to_row()) + "\n" for r in results))
    return folder


def report(*folders, **flags):
    """The exit code of `soma-bench report`, run in this process."""
    registry = Registry.discover()
    return registry.commands["report"].run(registry, Settings({"runs": folders, **flags}))


def run_in(folder, command, env):
    """The installed command, for fixtures that outlive `cli`. Its output goes to `stdout` there."""
    done = subprocess.run(
        [SOMA_BENCH, *command], cwd=folder, env=clean_env(env), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    (folder / "stdout").write_text(done.stdout)
