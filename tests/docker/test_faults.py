"""Engine faults and leftovers, as a user of the command meets them."""

import json
import shutil
import subprocess
import time
from contextlib import contextmanager

import pytest

from soma_bench.testing import ScriptedModel, steps
from support import BASE_IMAGE, SOMA_BENCH, clean_env, eventually, rows
from support.docker import PULL, Relay, closed_port, containers, docker, image_exists, unique
from support.tasks import folder_of

pytestmark = pytest.mark.docker

# Each task's instruction is a script, which this agent runs.
RUN = (
    "run",
    "--backend",
    "command",
    "--command",
    "sh -c",
    "--tasks",
    "tasks",
    "--retry-delay",
    "0",
)
SOLVE = ": > done"
WAIT = ": > /tmp/waiting; until [ -e /tmp/go ]; do sleep 0.05; done; : > done"


def task(folder, name, instruction=SOLVE, image=BASE_IMAGE, check="test -e done"):
    document = {"instruction": instruction, "image": image, "checks": [["sh", "-c", check]]}
    folder_of(folder / "tasks" / name, {"task.yaml": json.dumps(document), "repo/file": ""})


def outcomes(folder):
    """By task: the verdict, or the kind of failure where there is none."""
    return {
        row["instance_id"]: row["metadata"]["patch_evaluation"].get(
            "resolved", row["failure"] and row["failure"]["kind"]
        )
        for row in rows(folder)
    }


def message(folder, name):
    return next(row["failure"]["message"] for row in rows(folder) if row["instance_id"] == name)


def run_id(folder):
    return json.loads((folder / "run.json").read_text())["starts"][-1]["run_id"]


@contextmanager
def started(folder, output, *more, env=None):
    argv = [SOMA_BENCH, *RUN, "--output-dir", output, *more]
    with subprocess.Popen(argv, cwd=folder, env=clean_env(env)) as process:
        try:
            eventually((folder / output / "run.json").exists)
            yield process
        finally:
            process.kill()


def waiting(folder, other_than=None):
    """The run's container whose agent waits to be told to go on."""

    def waits(name):
        asked = subprocess.run(["docker", "exec", name, "ls", "/tmp/waiting"], capture_output=True)
        return name != other_than and asked.returncode == 0

    return eventually(lambda: next(filter(waits, containers(run_id(folder))), None))


def test_a_killed_container_fails_its_own_attempt_only(tmp_path):
    task(tmp_path, "a", WAIT)
    task(tmp_path, "b")
    with started(tmp_path, "out", "--retries=0") as run:
        docker("kill", waiting(tmp_path / "out"))
        assert run.wait() == 1
    assert outcomes(tmp_path / "out") == {"a": "infrastructure", "b": True}
    assert "was killed from outside" in message(tmp_path / "out", "a")
    assert containers(run_id(tmp_path / "out")) == []


def test_running_out_of_memory_is_no_verdict_unless_the_agent_gets_over_it(cli, tmp_path):
    greedy = "python3 -c \"b'x' * 10**9\""
    task(tmp_path, "agent", greedy)
    task(tmp_path, "tests", check=greedy)
    task(tmp_path, "recovers", f"{greedy}; {SOLVE}")
    assert cli(*RUN, "--output-dir=out", "--docker-memory=64m").returncode == 1
    expected = {"agent": "infrastructure", "tests": "infrastructure", "recovers": True}
    assert outcomes(tmp_path / "out") == expected
    assert all("--docker-memory" in message(tmp_path / "out", name) for name in ("agent", "tests"))


def test_a_run_outlives_a_restart_of_the_engine(tmp_path):
    task(tmp_path, "a", WAIT)
    task(tmp_path, "b")
    out = tmp_path / "out"
    with (
        Relay() as relay,
        started(tmp_path, "out", "--retries=1", env={"DOCKER_HOST": relay.url}) as run,
    ):
        first = waiting(out)
        relay.down()
        eventually(lambda: not containers(run_id(out)))
        time.sleep(1)  # long enough to use up every try, if tries did not wait
        relay.up()
        docker("exec", "-d", waiting(out, other_than=first), "touch", "/tmp/go")
        assert run.wait() == 0
    assert outcomes(out) == {"a": True, "b": True}
    assert [row["metadata"]["tries"] for row in rows(out)] == [2, 1]
    assert containers(run_id(out)) == []


def test_a_throttled_pull_is_tried_again_and_never_blamed_on_the_agent(cli, tmp_path, registry):
    task(tmp_path, "a", image=registry.image)
    task(tmp_path, "b")
    home, out = tmp_path / "docker-config", tmp_path / "out"
    folder_of(home, {"config.json": "{}"})
    with Relay() as relay:
        env = registry.env | {"DOCKER_HOST": relay.url, "DOCKER_CONFIG": home}
        relay.answers[PULL] = lambda: (500, {"message": "toomanyrequests: pull rate limit"})
        throttled = cli(*RUN[:-2], "--output-dir=out", "--retry-delay=0.1", env=env)
        assert (throttled.returncode, outcomes(out)) == (1, {"a": "infrastructure", "b": True})
        assert "again in 0.1 s" in throttled.stderr
        assert "again in 0.2 s" in throttled.stderr
        assert "toomanyrequests" in message(out, "a")

        relay.answers.clear()
        resumed = cli(*RUN, "--output-dir=out", "--remove-images", env=env)
    assert (resumed.returncode, outcomes(out)) == (0, {"a": True, "b": True})
    assert not image_exists(registry.image)
    assert [path.read_text() for path in home.iterdir()] == ["{}"]
    token = registry.env["DOCKERHUB_TOKEN"].encode()
    assert not any(token in path.read_bytes() for path in out.rglob("*") if path.is_file())


@pytest.mark.parametrize("fault", ["fills during the pull", "is low before it"])
def test_a_full_disk_stops_the_run_and_keeps_finished_rows(cli, tmp_path, fault):
    too_much = shutil.disk_usage(docker("info", "-f", "{{.DockerRootDir}}")).total / 1e9
    wanted, words = (0, "no space left") if "fills" in fault else (too_much, "--docker-min-free")
    with closed_port() as port, Relay() as relay:
        task(tmp_path, "a")
        task(tmp_path, "b", image=f"127.0.0.1:{port}/big")
        task(tmp_path, "c")
        relay.answers[PULL] = lambda: (200, {"error": "write /layer: no space left on device"})
        flags = ("--output-dir=out", f"--docker-min-free={wanted}")
        done = cli(*RUN, *flags, env={"DOCKER_HOST": relay.url})
    assert done.returncode == 1
    assert outcomes(tmp_path / "out") == {"a": True, "b": "infrastructure"}
    assert words in done.stderr
    assert any("/images/create" in head for head in relay.requests) is (wanted == 0)


def test_nothing_that_ran_on_a_full_disk_gets_a_verdict(cli, tmp_path):
    task(tmp_path, "a")
    task(tmp_path, "b")
    info = json.loads(docker("info", "-f", "{{json .}}")) | {"DockerRootDir": "/proc"}  # 0 free
    with Relay() as relay:
        relay.answers[r"GET \S*/info"] = lambda: (200, info)
        done = cli(*RUN, "--output-dir=out", env={"DOCKER_HOST": relay.url})
    assert (done.returncode, outcomes(tmp_path / "out")) == (1, {"a": "infrastructure"})
    assert "Free some disk space" in done.stderr


def test_a_killed_runs_things_go_and_a_live_runs_stay(cli, tmp_path):
    task(tmp_path, "same", WAIT)
    with started(tmp_path, "live") as live, started(tmp_path, "dead") as dead:
        survivor, doomed = waiting(tmp_path / "live"), waiting(tmp_path / "dead")
        labels = json.loads(docker("inspect", "-f", "{{json .Config.Labels}}", doomed))
        flags = [f"--label={name}={value}" for name, value in labels.items()]

        def leave_behind():
            """As a kill between creating a container and starting it does."""
            name = docker("volume", "create", *flags, unique())
            docker("create", f"--name={name}", f"--volume={name}:/v", *flags, BASE_IMAGE, "true")

        def left():
            mine = f"--filter=label=soma-bench.run={run_id(tmp_path / 'dead')}"
            return docker("ps", "-aq", mine) + docker("volume", "ls", "-q", mine)

        dead.kill()
        eventually(lambda: not left())
        leave_behind()
        assert cli("clean").returncode == 0
        assert not left()
        leave_behind()
        assert cli("run", "--backend=noop", "--tasks=tasks", "--output-dir=next").returncode == 0
        assert not left()

        docker("exec", "-d", survivor, "touch", "/tmp/go")
        assert live.wait() == 0
    assert outcomes(tmp_path / "live") == {"same": True}
    assert rows(tmp_path / "live")[0]["metadata"]["tries"] == 1


@pytest.mark.parametrize("missing", ["engine", "image"])
def test_what_is_missing_is_named_with_its_remedy_before_any_model_call(cli, tmp_path, missing):
    with closed_port() as port, ScriptedModel(steps()) as model:
        task(tmp_path, "a", image=f"127.0.0.1:{port}/absent")
        env = {"DOCKER_HOST": f"unix://{tmp_path}/none"} if missing == "engine" else {}
        done = cli(*RUN, "--output-dir=out", env=model.env | env)
    assert (done.returncode, model.exchanges) == (2, [])
    assert ("start Docker" if missing == "engine" else "build or load the image") in done.stderr
    assert len(done.stderr) < 900
