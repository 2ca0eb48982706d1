"""How containers are set up and taken down."""

import json
import os
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from soma_bench import Environment, InfrastructureError, Mount, SandboxSpec, Settings, UsageError
from soma_bench_docker import _engine
from soma_bench_docker._limits import Limits
from support import BASE_IMAGE, ROOT, eventually, need
from support.docker import (
    Relay,
    containers,
    derived_image,
    docker,
    opened,
    small_image,
    spec,
    unique,
)

pytestmark = pytest.mark.docker


def inspect(box):
    return json.loads(docker("inspect", box.id))[0]


def test_containers_are_labelled_limited_distinct_and_gone_on_return(tmp_path):
    run_id, env = unique(), {"SOMA_TASK_CPUS": 4096, "SOMA_TASK_NOFILE": 900}
    with opened(tmp_path, run_id=run_id, env=env, docker_memory="300m") as sandboxes:
        with ThreadPoolExecutor() as pool:
            first, second = pool.map(sandboxes.start, [spec(), spec()])
        found = inspect(first)
        assert first.run(["sh", "-c", "ulimit -Hn"]).stdout == b"900\n"
        first.close()
        first.close()
        assert containers(run_id) == [second.id]
        with pytest.raises(InfrastructureError, match="was closed"):
            first.run(["true"])
    assert containers(run_id) == []
    host = found["HostConfig"]
    assert found["Config"]["Labels"]["com.docker.compose.project"] == run_id
    assert first.facts["image_id"] == docker("inspect", "-f", "{{.Id}}", BASE_IMAGE)
    assert (host["Memory"], host["MemorySwap"], host["PidsLimit"]) == (300 << 20, 300 << 20, 1024)
    assert host["NanoCpus"] == int(docker("info", "-f", "{{.NCPU}}")) * 10**9
    assert (host["CapAdd"], host["Privileged"], found["Mounts"]) == (None, False, [])


@pytest.mark.parametrize(
    ("flags", "asked", "limits"),
    [
        ({}, {}, Limits(4, 4 << 30, 1024, 65536)),
        ({}, {"cpus": 1, "memory": "2048M"}, Limits(1, 2 << 30, 1024, 65536)),
        ({"docker_memory": "1.5 GiB"}, {"memory": "8g"}, Limits(4, 3 << 29, 1024, 65536)),
        ({"docker_cpus": 0}, {"memory": "8g"}, Limits(0, 0, 0, 0)),
        ({"docker_cpus": 0, "docker_pids": 7}, {}, Limits(0, 0, 7, 0)),
    ],
)
def test_the_users_limits_win_over_the_tasks_and_those_over_the_defaults(flags, asked, limits):
    assert Limits.of(Settings(flags), Environment(**asked), {"NCPU": 8}) == limits


def test_limits_for_one_task_do_not_starve_a_gateway():
    settings = Settings({"docker_memory": "1g", "docker_pids": 0, "concurrency": 8})
    limits = Limits.of_shared(settings, Environment(memory="8g"), {"NCPU": 8})
    assert limits == Limits(4, 8 << 30, 0, 65536)


@pytest.mark.parametrize("size", ["lots", "8", "-1g"])
def test_a_bad_memory_size_is_refused_at_once(tmp_path, size):
    with pytest.raises(UsageError, match=r"SOMA_TASK_MEMORY is .* such as 512m"):
        opened(tmp_path, env={"SOMA_TASK_MEMORY": size})


def test_an_image_keeps_its_user_folder_and_variables_but_not_its_entrypoint(tmp_path):
    lines = 'USER 1234\nWORKDIR /app\nENV X=y LANG=xx_XX PERL_UNICODE=SD\nENTRYPOINT ["false"]'
    with derived_image(lines) as image, opened(tmp_path) as sandboxes:
        for workdir, expected in [(None, "/app"), ("/new/deep folder", "/new/deep folder")]:
            box = sandboxes.start(spec(image, workdir))
            done = box.run(["sh", "-c", 'touch file && echo "$(id -u) $PWD $X"'])
            assert done.stdout.decode() == f"1234 {expected} y\n"
        box.claim("/logs/verifier")
        assert box.run(["touch", "/logs/verifier/reward"]).exit_code == 0


def test_an_image_needs_perl_and_nothing_else(tmp_path):
    run_id = unique()
    with small_image("perl cat") as least, opened(tmp_path) as sandboxes:
        box = sandboxes.start(spec(least))
        assert box.run(["cat"], stdin=b"hi").stdout == b"hi"
        assert box.expose(1).startswith("http://127.0.0.1:")
    with small_image("cat") as without, opened(tmp_path, run_id=run_id) as sandboxes:
        with pytest.raises(InfrastructureError, match=r"has no perl.*apk add perl") as refusal:
            sandboxes.start(spec(without))
        assert not refusal.value.retryable
        assert containers(run_id) == []


def test_a_locked_down_container_has_no_root_no_capability_and_only_temporary_files(tmp_path):
    script = """id -u; grep -E 'CapBnd|NoNewPrivs' /proc/self/status | cut -f2
        find / -xdev -writable ! -type l -prune 2>/dev/null | grep -v ^/dev | sort"""
    with opened(tmp_path) as sandboxes:
        box = sandboxes.start(spec(workdir=None, locked_down=True))
        told = box.run(["sh", "-c", script]).stdout.decode().split()
    assert told == ["65534", "0" * 16, "1", "/tmp", "/var/tmp"]


def test_a_container_joins_a_network_when_asked(tmp_path):
    network = unique()
    docker("network", "create", "--internal", network)
    try:
        with opened(tmp_path) as sandboxes:
            box = sandboxes.start(spec())
            with pytest.raises(InfrastructureError, match="has no network 'typo'"):
                box.connect("typo")
            with pytest.raises(InfrastructureError, match="has no network 'typo'"):
                sandboxes.start(spec(network="typo"))
            box.connect(network)
            assert b"eth0" in box.read("/proc/net/dev")
            assert box.facts["network_isolated"] is False
    finally:
        docker("network", "rm", network)


def check_mounts(sandboxes, tmp_path):
    folder, file = tmp_path / "a folder, é:1", tmp_path / "file"
    folder.mkdir()
    (folder / "inner").write_text("1")
    file.write_text("2")
    box = sandboxes.start(spec(mounts=(Mount(folder, "/opt/m"), Mount(file, "/opt/f"))))
    assert box.run(["cat", "/opt/m/inner", "/opt/f"]).stdout == b"12"
    assert box.run(["touch", "/opt/m/new", "/opt/f"]).stderr.count(b"Read-only") == 2
    return box


def test_mounts_are_read_only(tmp_path):
    with opened(tmp_path) as sandboxes:
        box = check_mounts(sandboxes, tmp_path)
        assert all(str(tmp_path) in mount["Source"] for mount in inspect(box)["Mounts"])


IN_A_RUNNER = """
import sys
from pathlib import Path
from soma_bench import Mount
from support.docker import opened, spec

folder = Path(sys.argv[1])
(folder / "agent").write_text("the runner's")
with opened(folder, notes=[]) as sandboxes:
    box = sandboxes.start(spec(mounts=(Mount(folder, "/opt/m"), Mount(folder / "agent", "/f"))))
    print(box.run(["cat", "/opt/m/agent", "/f"]).stdout.decode())
"""


def test_a_runner_with_the_hosts_name_and_socket_mounts_its_own_files(tmp_path):
    need(os.geteuid() == 0, "needs root, for namespaces like a container's")
    (tmp_path / "agent").write_text("the host's")
    own_view = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-c"]
    script = 'mount -t tmpfs none "$2" && exec "$0" -c "$1" "$2"'
    argv = [*own_view, script, sys.executable, IN_A_RUNNER, tmp_path]
    done = subprocess.run(argv, cwd=ROOT / "tests", capture_output=True, text=True)
    assert done.stdout == "the runner'sthe runner's\n", done.stderr


def test_the_projects_label_is_on_each_container_and_volume(tmp_path):
    project = unique()
    of_project = f"--filter=label=com.docker.compose.project={project}"
    with derived_image("VOLUME /data/") as image, opened(tmp_path, docker_project=project) as run:
        box = run.start(spec(image))
        (volume,) = inspect(box)["Mounts"]
        assert docker("ps", "--format={{.Names}}", of_project) == box.id
        assert docker("volume", "ls", "-q", of_project) == volume["Name"]
    assert docker("volume", "ls", "-q", of_project) == ""


def test_an_engine_behind_tls_gets_copies_of_mounts_and_carries_bytes_both_ways(tmp_path):
    key, cert, run_id = tmp_path / "key.pem", tmp_path / "cert.pem", unique()
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    extras = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    subprocess.run([*request.split(), *extras], check=True, capture_output=True)
    (tmp_path / "ca.pem").write_bytes(cert.read_bytes())
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=cert)
    tls.load_cert_chain(cert, key)
    tls.verify_mode = ssl.CERT_REQUIRED
    with Relay(tls) as relay:
        env = {"DOCKER_HOST": relay.url, "DOCKER_TLS_VERIFY": 1, "DOCKER_CERT_PATH": tmp_path}
        with opened(tmp_path, env=env, run_id=run_id) as sandboxes:
            box = check_mounts(sandboxes, tmp_path)
            assert not any(str(tmp_path) in mount["Source"] for mount in inspect(box)["Mounts"])
            data = bytes(range(256)) * 20_000
            assert box.run(["cat"], stdin=data).stdout == data
    assert docker("volume", "ls", "-q", f"--filter=label=soma-bench.run={run_id}") == ""


def test_the_engine_is_the_one_of_the_docker_context(tmp_path, monkeypatch):
    with Relay() as relay:
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        monkeypatch.delenv("DOCKER_HOST", raising=False)
        docker("context", "create", "mine", "--docker", f"host={relay.url}")
        docker("context", "use", "mine")
        with opened(tmp_path):
            assert any("/info" in head for head in relay.requests)
        with pytest.raises(UsageError, match="context 'other' does not exist"):
            opened(tmp_path, env={"DOCKER_CONTEXT": "other"})


def test_a_silent_command_outlasts_the_clients_timeout(tmp_path):
    with opened(tmp_path) as sandboxes:
        sandboxes._engine.api.timeout = 3  # the SDK's own default would cut a silence at 60 s
        box = sandboxes.start(spec())
        assert box.run(["sh", "-c", "sleep 3.5; echo passed"]).stdout == b"passed\n"


def test_an_engine_that_stays_away_stops_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(_engine, "_RESTART_SECONDS", 0.2)
    with Relay() as relay, opened(tmp_path, env={"DOCKER_HOST": relay.url}) as sandboxes:
        sandboxes.fetch(spec().environment)
        relay.down()
        with pytest.raises(InfrastructureError, match="Docker has not answered") as away:
            sandboxes.start(spec())
    assert away.value.fatal


def test_a_lost_container_says_how_it_ended(tmp_path):
    with opened(tmp_path, docker_memory="64m") as sandboxes, ThreadPoolExecutor() as pool:
        box = sandboxes.start(spec())
        assert box.run(["python3", "-c", "b'x' * 10**9"]).exit_code == 137
        assert box.facts["oom_kills"] == 1
        waiting = pool.submit(box.run, ["sleep", "99"])
        docker("kill", box.id)
        with pytest.raises(InfrastructureError, match="was killed from outside"):
            waiting.result()
        with pytest.raises(InfrastructureError, match="was killed from outside"):
            box.stop_processes()


def test_a_kept_container_is_stopped_and_can_be_entered_again(tmp_path):
    notes = []
    with opened(tmp_path, keep_containers=True, notes=notes) as sandboxes:
        box = sandboxes.start(spec())
        box.write("clue", b"here")
    try:
        assert notes == [f"Kept the container {box.id}"]
        eventually(lambda: not inspect(box)["State"]["Running"])
        docker("start", box.id)
        assert docker("exec", box.id, "cat", "/repo/clue") == "here"
    finally:
        docker("rm", "-f", box.id)


def test_a_task_without_an_image_gets_the_default_one(tmp_path):
    with opened(tmp_path, default_image=BASE_IMAGE) as sandboxes:
        box = sandboxes.start(SandboxSpec(environment=Environment(files=tmp_path)))
    assert (box.facts["image"], box.workdir) == (BASE_IMAGE, "/workspace")
