"""`--executor ray` on a real cluster of two nodes. Only the model is scripted."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

import soma_bench
from soma_bench.recording import read_calls
from soma_bench.testing import TINY_AGENT, Provider, Say, ScriptedModel, Shell, Write, steps
from soma_bench_ray._transfers import CHUNK
from support import ROOT, SOMA_BENCH, clean_env, eventually, need, rows
from support.docker import containers, docker
from support.forwarding import CUT_PROXY
from support.miner_model import CALLING_MINER, WITH_MODEL, cost_of, with_small_model
from support.ray import RayCluster, only_loopback

# A fork would not be in the cluster's network namespace.
pytestmark = [pytest.mark.docker, pytest.mark.new_python]

MINER = """
import os

def compress_messages(messages, path, metadata):
    keep = int(os.environ.get("KEEP_CHARACTERS", 40)) + int(os.environ.get("SET_ON_NODES", 0))
    return [m | {"content": m["content"][:keep]} if m["role"] == "tool" else m for m in messages]
"""
PACKAGE = """
import os
from .short import compress_messages

assert open("expected").read() == os.environ["GREE" + "TING"]
"""
NEWER_BACKEND = """
from soma_bench_command.plugin import CommandBackend

CommandBackend.describe = lambda self, settings: {"version": "2"}
"""
CONTRACT = """
from soma_bench.testing import contracts

class TestRay(contracts.ExecutorContract):
    name = "ray"
"""
SOLVING = steps(Shell("seq 300; echo $GREETING; cat notes"), Shell("echo 42 > answer"), Say())


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    need(Path(sys.executable).with_name("ray").exists(), "needs the extra `ray`")
    with only_loopback():
        cluster = RayCluster(hidden=tmp_path_factory.getbasetemp())
        try:
            cluster.add_node()
            cluster.add_node()
            yield cluster
        finally:
            cluster.close()


@pytest.fixture
def project(tmp_path):
    """Writes tasks, an agent and a miner where no node can see them; returns `run`'s flags."""

    def make(tasks=2, check="test $(cat answer) = 42", sandbox="docker"):
        for number in range(tasks):
            repo = tmp_path / f"tasks/task-{number}/repo"
            repo.mkdir(parents=True)
            (repo / "real notes").write_text(f"notes of task {number}\n")
            (repo / "notes").symlink_to("real notes")
            task = {"instruction": f"Answer task {number}.", "checks": [["sh", "-c", check]]}
            (repo.parent / "task.yaml").write_text(json.dumps(task))
        (tmp_path / "agent").mkdir()
        (tmp_path / "agent/main.py").write_text(TINY_AGENT[-1])
        (tmp_path / "short.py").write_text(MINER)
        command = shlex.join(["python3", str(tmp_path / "agent/main.py")])
        return [
            *("run", "--tasks=tasks", "--backend=command", f"--command={command}"),
            *("--command-mount=agent", f"--sandbox={sandbox}", "--retry-delay=0"),
        ]

    return make


@contextmanager
def started(folder, flags, env):
    argv = [SOMA_BENCH, *flags, "--executor=ray", "--output-dir=ray", "--json"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(argv, cwd=folder, env=clean_env(env), **pipes) as driver:
        try:
            yield driver
        finally:
            driver.kill()


def outcomes(folder):
    """All of each result that does not depend on the clock or the provider's cache."""
    return {
        r.key: (
            (r.status, r.failure, r.solved, r.model, r.task_sha256, r.capture.sha256, r.warnings),
            (r.usage.calls, r.usage.total_tokens, r.compression.changed, r.compression.bytes_after),
        )
        for r in soma_bench.load_run(folder).results
    }


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*")}


def texts(value):
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts(each)
    elif isinstance(value, str):
        yield value


def run_id(folder):
    return json.loads((folder / "run.json").read_text())["starts"][-1]["run_id"]


def test_two_nodes_give_the_rows_and_files_of_threads(cluster, project, cli, tmp_path):
    flags = [*project(), "--miner=short=tool", "--baseline", "--command-env=GREETING"]
    flags += ["--miner-env=short:GREETING"]
    (tmp_path / "tool").mkdir()
    (tmp_path / "short.py").rename(tmp_path / "tool/short.py")
    (tmp_path / "tool/expected").write_text("hello from the driver")
    (tmp_path / "tool/__init__.py").write_text(PACKAGE)
    flags += ["--concurrency=2", "--json"]
    with ScriptedModel(SOLVING, provider=Provider(hosts={"Only": 1})) as model:
        env = cluster.env | model.env | {"GREETING": "hello from the driver", "KEEP_CHARACTERS": 50}
        env["OPENAI_MODEL"] = env.pop("LLM_MODEL")  # a node's own LLM_MODEL must not win
        on_ray = cli(*flags, "--executor=ray", "--output-dir=ray", env=env)
        billed = model.billed()
        assert model.billed("hello from the driver\nnotes of task 1").calls == 2
        assert cli(*flags, "--output-dir=threads", env=env).returncode == 0

    assert on_ray.returncode == 0 and on_ray.json()
    assert "worker died" not in on_ray.stderr
    run = soma_bench.load_run(tmp_path / "ray")
    assert [result.solved for result in run.results] == [True] * 4
    assert sum(result.compression.changed for result in run.results) == 4
    assert outcomes(tmp_path / "ray") == outcomes(tmp_path / "threads")
    assert files(tmp_path / "ray") == files(tmp_path / "threads")
    assert run.record["total_spent"]["known_tokens"] == billed.known_tokens
    assert [arm["host"] for arm in run.record["arms"].values()] == ["Only"] * 2
    assert len({result.metadata["ray_node"]["id"] for result in run.results}) == 2

    stored = list(texts(rows(tmp_path / "ray")))
    paths = [text for text in stored if text.startswith(str(tmp_path / "ray/instances"))]
    assert len(paths) >= 12 and all(Path(path).exists() for path in paths)
    assert not [text for text in stored if str(cluster.folder) in text]
    eventually(lambda: not cluster.leftovers())
    assert not containers(run_id(tmp_path / "ray"))

    # Ray's logs, and all that its head remembers of the job and its actors.
    tables = (
        "import ray; from ray._private import state as s; ray.init(); print(s.jobs(), s.actors())"
    )
    remembered = subprocess.check_output([sys.executable, "-c", tables], env=clean_env(cluster.env))
    assert b"soma_bench_ray" in remembered and b"soma-bench-" in remembered
    assert b"--executor=ray" not in remembered  # a flag may hold a secret
    kept = [path for path in (*cluster.folder.rglob("*"), *run.folder.rglob("*")) if path.is_file()]
    assert any(path.name == "gcs_server.out" for path in kept)
    for content in (remembered, on_ray.stderr.encode(), *map(Path.read_bytes, kept)):
        assert model.api_key.encode() not in content


@pytest.mark.full
def test_a_forwarding_proxy_runs_on_the_node(cluster, project, cli, tmp_path):
    flags = [*project(tasks=1, sandbox="local"), f"--miner-proxy=cut={CUT_PROXY}"]
    with ScriptedModel(steps(Shell("seq 9000"), Shell("echo 42 > answer"))) as model:
        done = cli(*flags, "--executor=ray", "--output-dir=ray", env=cluster.env | model.env)

    assert done.returncode == 0, done.stderr
    (result,) = soma_bench.load_run(tmp_path / "ray").results
    assert result.solved and result.metadata["ray_node"]
    assert result.forwarding.changed == {"messages": 2}
    assert result.usage.total_tokens == model.billed().total_tokens
    eventually(lambda: not cluster.leftovers())


def test_what_a_manifests_arm_adds_travels_to_the_node(cluster, project, cli, tmp_path):
    project(tasks=1)
    (tmp_path / "solve").write_text("#!/bin/sh\necho $ANSWER > answer\n")
    (tmp_path / "solve").chmod(0o755)
    arms = [{"name": "baseline"}, {"name": "added", "programs": ["solve"], "env": ["ANSWER"]}]
    defaults = {"backend": "command", "options": {"command": "sh -c 'solve; true'"}}
    manifest = {"tasks": "tasks", "repetitions": 1, "defaults": defaults, "arms": arms}
    (tmp_path / "m.json").write_text(json.dumps(manifest))
    ran = cli("compare", "m.json", "--executor", "ray", env=cluster.env | {"ANSWER": "42"})
    assert [row["status"] for row in ran.json()["results"]] == ["failed", "passed"]


def test_it_passes_the_suite_for_executors(cluster, tmp_path):
    # In a process of its own, since Ray reads its variables as it is imported.
    (tmp_path / "test_contract.py").write_text(CONTRACT)
    argv = [sys.executable, "-m", "pytest", "-q", "--basetemp", tmp_path / "runs"]
    env = clean_env(cluster.env | {"HOME": cluster.folder})
    assert subprocess.run(argv, cwd=tmp_path, env=env).returncode == 0
    eventually(lambda: not cluster.leftovers())


def test_one_budget_holds_across_nodes(cluster, project, cli, tmp_path):
    flags = [*project(tasks=4, sandbox="local"), "--concurrency=2", "--prices=input=1,output=1"]
    both_began = threading.Barrier(2)

    def endless(talk):
        if talk.turn == 0:
            both_began.wait(60)
        return Shell("true")

    with ScriptedModel(endless, cost_per_call=1.0) as model:
        flags += ["--max-cost=6", "--executor=ray", "--output-dir=ray"]
        done = cli(*flags, env=cluster.env | model.env)

    run = soma_bench.load_run(tmp_path / "ray")
    assert len({result.metadata["ray_node"]["id"] for result in run.results}) == 2
    assert [result.failure.limit for result in run.results] == ["max_cost"] * 2
    assert len(model.exchanges) in (6, 7)  # the other node may have had a call under way
    assert run.record["total_spent"]["cost_usd"] == len(model.exchanges)
    assert done.returncode == 1 and "2 attempt(s) were not started" in run.halted


@pytest.mark.full
def test_a_miners_model_is_called_from_a_node_and_charged_at_the_driver(
    cluster, project, cli, tmp_path
):
    (tmp_path / "calling.py").write_text(CALLING_MINER)
    flags = [*project(tasks=1), "--miner=calling.py", WITH_MODEL, "--output-dir=ray"]
    with with_small_model(["echo 42 > answer"]) as provider, with_small_model([]) as own:
        flags += ["--executor=ray", f"--miner-base-url={own.env['LLM_BASE_URL']}"]
        env = cluster.env | provider.env | {"SOMA_MINER_API_KEY": "sk-small-0123456789"}
        assert cli(*flags, env=env).returncode == 0

    run = soma_bench.load_run(tmp_path / "ray")
    (result,) = run.results
    assert result.solved and result.service_cost == pytest.approx(cost_of(own.bill))
    assert {headers["authorization"] for _, headers in own.heard} == {"Bearer sk-small-0123456789"}
    whole_bill = cost_of(provider.bill + own.bill)
    assert run.summary()["total_spent"]["cost_usd"] == pytest.approx(whole_bill)
    assert len(list(read_calls(run.attempt_folder(result) / "miner-calls.jsonl"))) == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_the_end_of_the_driver_ends_every_sandbox(cluster, project, tmp_path, number):
    with (
        ScriptedModel(steps(Shell("sleep 600"))) as model,
        started(tmp_path, [*project(), "--concurrency=2"], cluster.env | model.env) as driver,
    ):
        eventually(lambda: len(model.exchanges) == 2, 120)
        assert len(containers(run_id(tmp_path / "ray"))) == 2 == len(cluster.workers())
        os.killpg(driver.pid, number)  # as a terminal sends Ctrl-C
        code = driver.wait(60)

    if number == signal.SIGKILL:
        eventually(lambda: not cluster.leftovers())
    else:
        assert code == 130
        assert len(list(tmp_path.glob("ray/instances/*/command/command.txt"))) == 2
    assert not containers(run_id(tmp_path / "ray"))
    eventually(lambda: not cluster.leftovers())


def test_a_finished_agent_is_not_paid_twice_when_its_worker_dies(cluster, project, tmp_path, capfd):
    gate = cluster.folder / "gate"
    check = f"until test -e {gate}; do sleep 0.1; done; test $(cat answer) = 42"
    flags = project(tasks=1, check=check, sandbox="local")
    over_one_chunk = Shell(f"head -c {CHUNK + 1} /dev/urandom > blob")

    def is_grading(worker):
        with suppress(psutil.Error):
            return any(check in child.cmdline() for child in worker.children())
        return False

    with (
        ScriptedModel(steps(over_one_chunk, Shell("echo 42 > answer"))) as model,
        started(tmp_path, flags, cluster.env | model.env) as driver,
    ):
        eventually((tmp_path / "ray/instances/task-0/command/agent-result.json").exists, 120)
        eventually(lambda: any(map(is_grading, cluster.workers())))
        idle, grading = sorted(cluster.workers(), key=is_grading)
        # The idle one dies too, and the driver learns of it only when it sends the next try there.
        idle.suspend()
        grading.kill()
        eventually(lambda: "trying again" in capfd.readouterr().err)
        time.sleep(1)
        idle.kill()
        gate.touch()
        assert driver.wait(120) == 0

    (result,) = soma_bench.load_run(tmp_path / "ray").results
    assert result.solved and result.metadata["tries"] == 2
    assert len(model.exchanges) == result.usage.calls == 3 and not result.earlier_usage.calls
    assert Path(result.capture.patch_path).is_relative_to(tmp_path / "ray")


def test_a_node_that_cannot_run_the_plan_refuses_it_before_any_spending(cluster, project, cli):
    flags = [*project(tasks=1), "--miner=short.py", "--miner-python=/nowhere/python"]
    with ScriptedModel(SOLVING) as model:
        done = cli(*flags, "--executor=ray", env=cluster.env | model.env)

    assert done.returncode == 2 and not model.exchanges
    assert "The Ray node" in done.stderr and "/nowhere/python" in done.stderr
    eventually(lambda: not cluster.workers())


@pytest.mark.full
def test_a_node_whose_agent_differs_refuses_the_run(cluster, project, cli, tmp_path):
    (tmp_path / "newer").mkdir()
    (tmp_path / "newer/sitecustomize.py").write_text(NEWER_BACKEND)
    only_here = {"PYTHONPATH": str(tmp_path / "newer")}
    done = cli(*project(tasks=1), "--executor=ray", env=cluster.env | only_here)
    assert done.returncode == 2 and "is not the same there" in done.stderr


@pytest.mark.full
def test_openclaws_plugin_travels_out_and_its_state_comes_back(cluster, project, cli, tmp_path):
    project(tasks=1)
    shutil.copytree(ROOT / "examples/context-engine", tmp_path / "engine")
    state = tmp_path / "ray/openclaw-gateway-state"

    def script(talk):
        if talk.turn == 0:  # what another node has sent by then must stay
            state.mkdir(exist_ok=True)
            (state / "gateway-elsewhere.log").touch()
        return steps(Shell("seq 2000"), Write("answer", "42\n"), Say())(talk)

    with ScriptedModel(script) as model:
        env = cluster.env | model.env | {"SOMA_OPENCLAW_PLUGIN_PATH": "engine"}
        flags = ["--tasks=tasks", "--backend=openclaw", "--output-dir=ray"]
        assert cli("run", *flags, "--executor=ray", env=env).returncode == 0

    (result,) = soma_bench.load_run(tmp_path / "ray").results
    assert result.solved and result.compression.changed > 0
    logs = {path.stem for path in state.glob("gateway-*.log")}
    assert logs >= {"gateway-elsewhere", result.metadata["gateway_name"]}
    paths = [text for text in texts(rows(tmp_path / "ray")) if "openclaw-gateway-state" in text]
    assert paths and all(Path(p).is_relative_to(tmp_path) and Path(p).exists() for p in paths)


# From here on, the cluster's nodes change.
def test_a_killed_node_changes_no_row_and_its_tokens_still_show(cluster, project, cli, tmp_path):
    flags = [*project(), "--miner=short.py", "--baseline", "--concurrency=2"]
    midway, killed = threading.Semaphore(0), threading.Event()

    def held_at_the_second_call(talk):
        if talk.turn == 1:
            midway.release()
            killed.wait(120)
        return SOLVING(talk)

    with ScriptedModel(held_at_the_second_call) as model:
        with started(tmp_path, flags, cluster.env | model.env) as driver:
            assert midway.acquire(timeout=120) and midway.acquire(timeout=120)
            cluster.kill_node(cluster.nodes[1])
            killed.set()
            printed, _ = driver.communicate(timeout=300)
        for name in containers(run_id(tmp_path / "ray")):  # a real node's would be gone with it
            docker("rm", "-f", name)
        assert cli(*flags, "--output-dir=threads", env=model.env).returncode == 0

    assert driver.returncode == 0 and json.loads(printed)
    assert len(rows(tmp_path / "ray")) == 4
    assert outcomes(tmp_path / "ray") == outcomes(tmp_path / "threads")
    results = soma_bench.load_run(tmp_path / "ray").results
    (retried,) = [result for result in results if result.metadata["tries"] > 1]
    lost = retried.earlier_usage
    assert (lost.calls, lost.unknown_calls) == (2, 1) and lost.known_tokens > 0


@pytest.mark.full
def test_a_node_that_joins_midway_is_used_and_sigterm_ends_the_run_on_all(
    cluster, project, tmp_path
):
    cluster.wait_for_the_dead()
    nodes, joined = len(cluster.nodes), threading.Event()
    flags = [*project(tasks=1, sandbox="local"), "--repetitions=200", f"--concurrency={nodes + 1}"]

    def slowly(talk):
        joined.wait(300)
        time.sleep(1)
        return Say()

    def nodes_used():
        lines = (tmp_path / "ray/output.jsonl").read_bytes().split(b"\n")[:-1]
        return {json.loads(line)["metadata"]["ray_node"]["id"] for line in lines}

    with (
        ScriptedModel(slowly) as model,
        started(tmp_path, flags, cluster.env | model.env) as driver,
    ):
        eventually(lambda: (tmp_path / "ray/run.json").exists(), 120)
        cluster.add_node()
        joined.set()
        eventually((tmp_path / "ray/output.jsonl").exists)
        eventually(lambda: len(nodes_used()) == nodes + 1, 180)
        driver.terminate()
        assert driver.wait(60) == 130
    eventually(lambda: not cluster.workers())


def test_a_lost_head_ends_the_run_with_its_summary_and_how_to_go_on(
    cluster, project, cli, tmp_path, capfd
):
    """The head freezes in one start of the run, dies in the next, and is absent for the third."""
    flags = [*project(tasks=3, sandbox="local"), "--concurrency=1", "--ray-timeout=5"]
    head, asked, is_held = cluster.nodes[0], threading.Semaphore(0), True

    def held_after_the_first_task(talk):
        if is_held and (tmp_path / "ray/output.jsonl").exists() and rows(tmp_path / "ray"):
            asked.release()
            return Shell("sleep 600")
        return SOLVING(talk)

    def check_the_end_of(driver):
        summary = json.loads(driver.communicate(timeout=120)[0])
        assert driver.returncode == 1 and "The Ray cluster was lost" in summary["halted"]
        assert summary["patch_evaluation"]["resolved_count"] == 1
        failures = [row["failure"] for row in rows(tmp_path / "ray") if row["failure"]]
        assert {failure["message"] for failure in failures} == {summary["halted"]}
        said = capfd.readouterr().err
        assert "run the same command to resume" in said and "Traceback" not in said
        return summary["halted"]

    with ScriptedModel(held_after_the_first_task) as model:
        env = cluster.env | model.env
        with started(tmp_path, flags, env) as driver:
            assert asked.acquire(timeout=120)
            with cluster.frozen(head):
                assert f"{cluster.address} has not answered for 5 s" in check_the_end_of(driver)
        eventually(lambda: not cluster.workers())

        with started(tmp_path, flags, env) as driver:
            assert asked.acquire(timeout=120)
            cluster.kill_node(head)
            check_the_end_of(driver)
        eventually(lambda: not cluster.workers())

        # With no address given, Ray still finds that of the dead head.
        del env["RAY_ADDRESS"]
        (tmp_path / "remembered/ray").mkdir(parents=True)
        (tmp_path / "remembered/ray/ray_current_cluster").write_text(cluster.address)
        env["RAY_TMPDIR"] = tmp_path / "remembered"
        refused = cli(*flags, "--executor=ray", "--output-dir=ray", env=env)
        assert refused.returncode == 2 and "No Ray cluster answers at" in refused.stderr

        is_held = False
        assert cli(*flags, "--output-dir=ray", env=env).returncode == 0

    run = soma_bench.load_run(tmp_path / "ray")
    assert [result.solved for result in run.results] == [True] * 3
    assert run.record["total_spent"]["model_calls_count"] == len(model.exchanges)
