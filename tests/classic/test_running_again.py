"""A second command into the same folder never loses what the first one paid for."""

import json
import shlex
import signal
import subprocess

import pytest

from soma_bench import load_run, locked
from support import SOMA_BENCH, clean_env, eventually, rows, with_flags


@pytest.fixture
def solve(cli, lamps, quick):
    task = ["--benchmark", "tasks", "--instance-id", "a", "--output-dir", "out"]
    return lambda *args, **env: cli(
        "benchmark-solve", "--agent-name", "command", *task, *with_flags(quick, args), env=env
    )


@pytest.fixture
def infer_args(lamps, quick):
    flags = ["--dataset", lamps, "--runtime-backend", "command", "--output-dir", "out"]
    return lambda *args: [
        "benchmark-run-infer",
        *map(str, flags),
        "--execute",
        *with_flags(quick, args),
    ]


def keys(folder):
    return [f"{row['instance_id']}{row['repetition']}" for row in rows(folder)]


@pytest.mark.full
def test_solve_starts_afresh_and_keeps_the_earlier_run(solve, tmp_path):
    out = tmp_path / "out"
    solve("--execute", "--swerebench-eval")
    (out / "notes.txt").write_text("mine")
    again = solve("--command", "false", SOMA_BENCHMARK_EXECUTE="true")
    assert again.returncode == 0
    assert [(row["status"], row["repetition"]) for row in rows(out)] == [("runtime-error", 1)]
    assert rows(out)[0]["metadata"]["patch_evaluation"]["status"] == "disabled"
    assert (out / "notes.txt").exists()
    (first,) = load_run(out / "earlier/1").results
    assert first.solved
    assert first.capture.patch_path == str(
        out / "earlier/1/instances/a/command/patch-eval/agent.patch"
    )
    assert (out / "earlier/1/instances/a/command/patch-eval/agent.patch").stat().st_size

    for _ in range(2):
        assert solve().json()["outputs"]["evaluation_summary"] is None
    assert rows(out) == []
    assert sorted(path.name for path in (out / "earlier").iterdir()) == ["1", "2"]


@pytest.mark.full
def test_a_bad_flag_or_a_live_run_leaves_the_folder_alone(solve, tmp_path):
    solve("--execute")
    assert solve("--execute", "--command", "'open").returncode == 2
    with locked(tmp_path / "out"):
        assert "Another run is using" in solve("--execute").stderr
    assert keys(tmp_path / "out") == ["a1"]
    assert not (tmp_path / "out/earlier").exists()


@pytest.mark.full
def test_run_infer_appends_in_the_manifests_order(cli, infer_args, tmp_path):
    slow_a = ["--command", "sh -c 'case $0 in *a.*) sleep 1;; esac'", "--concurrency", 3]
    assert cli(*infer_args(*slow_a, "--n-limit", 2)).json()["result_count"] == 2
    answer = cli(*infer_args(*slow_a)).json()
    assert (answer["status"], answer["result_count"]) == ("completed", 3)
    assert keys(tmp_path / "out") == ["a1", "b1", "a2", "b2", "c1"]
    cli(*(word for word in infer_args() if word != "--execute"))
    assert len(rows(tmp_path / "out")) == 5


@pytest.mark.full
def test_run_infer_does_not_mix_results_that_were_made_differently(cli, infer_args, tmp_path):
    cli(*infer_args("--n-limit", 1))
    done = cli(*infer_args("--n-limit", 2, "--command", "false"))
    assert (done.returncode, done.json()["status"]) == (0, "partial-failure")
    assert "--command was" in done.stderr and "earlier/1" in done.stderr
    assert (keys(tmp_path / "out"), keys(tmp_path / "out/earlier/1")) == (["a1", "b1"], ["a1"])
    plans = [(tmp_path / "out" / each / "run-plan.json").read_text() for each in (".", "earlier/1")]
    assert [json.loads(plan)["instance_count"] for plan in plans] == [2, 1]


def test_run_infer_keeps_rows_from_before_the_switch(cli, infer_args, tmp_path):
    old = '{"instance_id": "a", "runtime_backend": "copilot", "status": "completed"}\n'
    (tmp_path / "out").mkdir()
    (tmp_path / "out/output.jsonl").write_text(old)
    assert cli(*infer_args("--n-limit", 1)).returncode == 0
    assert (tmp_path / "out/earlier/1/output.jsonl").read_text() == old
    assert keys(tmp_path / "out") == ["a1"]


def test_an_emptied_output_runs_the_agent_again(cli, infer_args, tmp_path):
    counting = ["--n-limit", 1, "--command", shlex.join(["sh", "-c", f"echo >> {tmp_path}/runs"])]
    cli(*infer_args(*counting))
    (tmp_path / "out/output.jsonl").write_text("")
    cli(*infer_args(*counting))
    assert (tmp_path / "runs").read_text() == "\n\n"


@pytest.mark.full
def test_an_interrupted_run_is_finished_not_repeated(cli, infer_args, tmp_path):
    waiting = tmp_path / "waiting"
    script = f"case $0 in *b.*) test -e {waiting} || {{ touch {waiting}; sleep 60; }};; esac"
    args = infer_args("--command", shlex.join(["sh", "-c", script]))
    with subprocess.Popen([SOMA_BENCH, *args], cwd=tmp_path, env=clean_env()) as process:
        eventually(lambda: waiting.exists() or process.poll() is not None)
        process.send_signal(signal.SIGTERM)
    assert (process.returncode, keys(tmp_path / "out")) == (130, ["a1"])
    assert cli(*args).json()["result_count"] == 3
    assert keys(tmp_path / "out") == ["a1", "b1", "c1"]


@pytest.mark.full
def test_an_interrupted_append_finishes_each_tasks_own_repetition(cli, infer_args, tmp_path):
    hold = tmp_path / "hold"
    script = f"case $0 in *b.*) if rm {hold}; then sleep 60; fi;; esac"
    args = infer_args("--command", shlex.join(["sh", "-c", script]))
    cli(*args, "--n-limit", 2)
    hold.touch()
    with subprocess.Popen([SOMA_BENCH, *args], cwd=tmp_path, env=clean_env()) as process:
        eventually(lambda: not hold.exists() or process.poll() is not None)
        process.send_signal(signal.SIGTERM)
    cli(*args)
    assert keys(tmp_path / "out") == ["a1", "b1", "a2", "b2", "c1"]
