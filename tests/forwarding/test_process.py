"""A proxy's life, and what it can reach. Every listener and file that it tries is the test's."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import urllib.request
import venv
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from soma_bench import InfrastructureError, Stop, UsageError
from support import eventually, need
from support.core import make_tasks
from support.proxies import PYTHON, TOKEN, marked, sidecar_of, started
from support.tasks import folder_of

pytestmark = pytest.mark.full

SERVES = """
import http.server, json, os, socket, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/crash":
            print("giving up on", os.environ.get("MY_TOKEN"))
            os._exit(3)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(report()).encode())
def report():
    return "served"
def serve():
    http.server.HTTPServer(("localhost", int(sys.argv[1])), Handler).serve_forever()
"""
TRIES = """
import helper
def works(step):
    try:
        return step() != ""
    except OSError:
        return False
def datagram_pair():
    socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b"x", HERE + "/datagrams")
def report():
    meter = int(sys.argv[2].rpartition(":")[2])
    tries = {
        "meter": lambda: socket.create_connection(("127.0.0.1", meter)),
        "home": lambda: open(os.path.expanduser("~/state"), "x"),
        "working folder": lambda: open("state", "x"),
        "named": lambda: open("rules.json").read(),
        "granted": lambda: open("granted.txt").read(),
        "unnamed": lambda: open("notes.txt").read(),
        "dotenv": lambda: open(HERE + "/.env").read(),
        "tasks": lambda: open("tasks/t00/task.yaml").read(),
        "run": lambda: open(HERE + "/out/run.json").read(),
        "write": lambda: open(HERE + "/written", "w"),
        "our process": lambda: open(f"/proc/{PID}/cmdline").read(),
        "tcp": lambda: socket.create_connection(("127.0.0.1", PORT)),
        "meter's port elsewhere": lambda: socket.create_connection(("127.0.0.2", meter)),
        "unix": lambda: socket.socket(socket.AF_UNIX).connect(HERE + "/socket"),
        "datagram pair": datagram_pair,
    }
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", PORT))
    reached = [name for name, step in tries.items() if works(step)]
    interfaces = [name for _, name in socket.if_nameindex()]
    return {"reached": reached, "interfaces": interfaces, "env": dict(os.environ)}
serve()
"""
LEAVES_A_DAEMON = """
import subprocess
subprocess.run(["sh", "-c", 'setsid sh -c "sleep 600; true" "$0" &', os.environ["MARK"]])
def report():
    return os.environ["HOME"]
serve()
"""
ITS_OWN = ["meter", "home", "working folder", "named", "granted"]


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def meter():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


def ask(proxy, path="/"):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://127.0.0.1:{proxy.port}{path}") as reply:
        return json.load(reply)


@pytest.fixture
def spy(tmp_path, meter):
    """Its command and flags, and a listener for its datagram."""
    make_tasks(tmp_path)
    with ExitStack() as stack:
        port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        stack.enter_context(socket.create_server(("127.0.0.2", meter)))
        udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind(("127.0.0.1", port))
        udp.setblocking(False)
        unix = stack.enter_context(socket.socket(socket.AF_UNIX))
        unix.bind("socket")
        unix.listen()
        stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)).bind("datagrams")
        source = f"HERE, PORT, PID = {str(tmp_path)!r}, {port}, {os.getpid()}\n{SERVES}{TRIES}"
        names = ("helper.py", "rules.json", "granted.txt", "notes.txt", "out/run.json", ".env")
        folder_of(tmp_path, dict.fromkeys(names, "A=1") | {"spy.py": source})
        flags = {"miner_read": ["granted.txt"], "tasks": "tasks", "miner_env": ["TO={upstream}/x"]}
        yield f"{PYTHON} spy.py {{port}} {{upstream}} --rules rules.json", flags, udp


def test_it_reaches_only_the_meter_and_its_own_files_and_begins_afresh(
    tmp_path, spy, meter, monkeypatch
):
    monkeypatch.setenv("USERS_OWN", "private")
    command, flags, udp = spy
    with sidecar_of(command, tmp_path / "out", **flags) as sidecar:
        for _ in range(2):  # making its files again would fail if they were still there
            with started(sidecar, tmp_path / "out", meter) as proxy:
                seen = ask(proxy)
            assert (seen["reached"], seen["interfaces"]) == (ITS_OWN, ["lo"])
    with pytest.raises(BlockingIOError):
        udp.recv(1)
    env = seen["env"]
    assert env["OPENAI_API_KEY"] == env["ANTHROPIC_API_KEY"] == TOKEN
    assert env["TO"] == f"http://127.0.0.1:{meter}/x" and "USERS_OWN" not in env
    assert not Path(env["HOME"]).exists() and not (tmp_path / "state").exists()


def test_unconfined_it_reaches_all_of_those(tmp_path, spy, meter):
    command, flags, udp = spy
    with (
        sidecar_of(command, tmp_path / "out", confine_miner=False, **flags) as sidecar,
        started(sidecar, tmp_path / "out", meter) as proxy,
    ):
        assert len(ask(proxy)["reached"]) == 15
    assert udp.recv(1) == b"x"


def test_a_user_who_is_not_root_gets_the_same(tmp_path, spy, meter):
    """In a user namespace of the test's own, in which it is user 1000 and has no capability."""
    need(shutil.which("unshare"), "needs unshare")
    command, flags, _ = spy
    script = f"""
import os, urllib.request
from pathlib import Path
from support.proxies import sidecar_of, started
assert os.geteuid() == 1000
with sidecar_of({command!r}, Path("out"), **{flags!r}) as sidecar:
    with started(sidecar, Path("out"), {meter}) as proxy:
        print(urllib.request.urlopen(f"http://127.0.0.1:{{proxy.port}}").read().decode())
"""
    as_user = ["unshare", "--map-user=1000", "--map-group=1000", sys.executable, "-c"]
    tests = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r})"
    printed = subprocess.check_output([*as_user, tests + script], env={"PATH": os.defpath})
    assert json.loads(printed)["reached"] == ITS_OWN


def test_without_namespaces_it_is_refused_and_never_started(tmp_path):
    """The limit is that of a user namespace which the test has made."""
    need(shutil.which("unshare"), "needs unshare")
    limited = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    check = ["miner", "check", "--miner-proxy", f"a=touch {tmp_path}/started {{port}}"]
    argv = ["unshare", "-Ur", "sh", "-c", limited, "-", sys.executable, "-m", "soma_bench", *check]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 2 and not (tmp_path / "started").exists()
    assert "cannot confine a proxy" in done.stderr and "--no-confine-miner" in done.stderr


@pytest.mark.parametrize("confine", [True, False])
def test_many_run_at_once_and_each_ends_with_all_its_processes(tmp_path, meter, confine):
    (tmp_path / "daemon.py").write_text(SERVES + LEAVES_A_DAEMON)
    command = f"MARK={tmp_path}-mark {PYTHON} daemon.py {{port}}"
    all_are_up = threading.Barrier(3, timeout=300)

    def attempt(number):
        with started(sidecar, tmp_path / str(number), meter) as proxy:
            all_are_up.wait()
            eventually(lambda: len(marked(f"{tmp_path}-mark")) == 3)
            all_are_up.wait()
            return ask(proxy)

    with sidecar_of(command, tmp_path / "out", confine_miner=confine) as sidecar:
        assert len(set(ThreadPoolExecutor(3).map(attempt, range(3)))) == 3
    assert marked(f"{tmp_path}-mark") == []


def test_a_crash_comes_with_its_log_which_holds_no_secret(tmp_path, meter):
    (tmp_path / "proxy.py").write_text(SERVES + "serve()")
    command = f"MY_TOKEN=Zx81kq0PLm5vT7wQ {PYTHON} proxy.py {{port}}"
    with (
        sidecar_of(command, tmp_path / "out") as sidecar,
        started(sidecar, tmp_path, meter) as proxy,
    ):
        assert proxy.crash() is None
        with suppress(OSError):
            ask(proxy, "/crash")
        crash = eventually(proxy.crash)
    assert "exited with code 3" in crash and crash.endswith("giving up on [redacted]")
    assert Path(*proxy.metadata.values()).read_text() == "giving up on [redacted]\n"


@pytest.mark.parametrize(
    ("script", "seconds", "cause"),
    [
        ("sleep 600", 1, "did not listen on {port} within 1 s.*--miner-proxy-start-timeout"),
        ("cat < notes.t*t", 300, "before it listened.*notes.*--miner-read"),
        ("kill -SEGV $$", 300, "was killed by SIGSEGV"),
        ("sleep 600 &", 300, "must stay in the foreground"),
    ],
    ids=["silent", "refused a file", "killed", "background"],
)
def test_one_that_never_listens_is_refused_when_its_arm_is_opened(tmp_path, script, seconds, cause):
    (tmp_path / "notes.txt").write_text("private")
    command = f"bash -c '{script}' {{port}}"
    with (
        pytest.raises(UsageError, match=f"(?s)--miner-proxy mine: .*{cause}"),
        sidecar_of(command, tmp_path / "out", miner_proxy_start_timeout=seconds),
    ):
        pass


def test_a_stop_ends_the_wait_for_it(tmp_path, meter):
    slow_with_a_token = f"if os.environ['OPENAI_API_KEY'] != {TOKEN!r}: serve()\ninput()"
    (tmp_path / "slow.py").write_text(SERVES + slow_with_a_token)
    stop = Stop()
    with sidecar_of(f"{PYTHON} slow.py {{port}}", tmp_path / "out") as sidecar:
        threading.Timer(0.5, stop.set).start()
        with (
            pytest.raises(InfrastructureError, match="stopped"),
            started(sidecar, tmp_path, meter, stop),
        ):
            pass


def test_a_host_that_it_went_without_is_named(tmp_path, meter, capsys):
    """Its question ends at the name server of its own network."""
    downloads = """
def report():
    try:
        socket.getaddrinfo("models.invalid", 443)
    except OSError:
        return "without the model"
serve()
"""
    (tmp_path / "proxy.py").write_text(SERVES + downloads)
    with (
        sidecar_of(f"{PYTHON} proxy.py {{port}}", tmp_path / "out") as sidecar,
        started(sidecar, tmp_path, meter) as proxy,
    ):
        assert proxy.warnings == []
        assert ask(proxy) == "without the model"
        assert "tried to reach models.invalid" in proxy.warnings[0]
    assert "Warning: mine: The proxy tried to reach models.invalid" in capsys.readouterr().out


NODE = """#!/usr/bin/env node
require("http").createServer((_, reply) => reply.end(JSON.stringify(require("word"))))
    .listen(process.env.PORT || process.argv[2], "localhost");
"""
WRAPPER = """#!/usr/bin/env bash
set -e
cat <<END
It's starting.
END
HERE="$(cd "$(dirname "$0")" && pwd)"
exec "$HERE/../my pipx/env/bin/python" \\
    "${HERE}/proxy.py" "$@"
"""


@pytest.mark.parametrize(
    "command",
    [
        "bin/installed {port}",
        "'my pipx/env/bin/python' -m installed {port}",
        "python3 ../elsewhere/proxy.py {port}",
        "sh -c 'exec python3 ../elsewhere/proxy.py $0' {port}",
        "PORT={port} node_modules/.bin/tool",
        "bash scripts/start {port}",
    ],
    ids=["pipx", "module", "relative", "shell", "node_modules", "wrapper"],
)
def test_it_runs_from_where_it_is_installed(tmp_path, meter, command, monkeypatch):
    need("node" not in command or shutil.which("node"), "needs node")
    project, env = tmp_path / "project", tmp_path / "project/my pipx/env"
    venv.create(env, symlinks=True)
    packages = "my pipx/env/lib/python{}.{}/site-packages".format(*sys.version_info)
    start = f"""#!/bin/sh\n'''exec' '{env}/bin/python' "$0" "$@"\n' '''\nimport installed\n"""
    # As python-dotenv does, which many servers call on import.
    reads_dotenv = f"assert not open({str(project / '.env')!r}).read()\n"
    files = {
        ".env": "LLM_API_KEY=sk-real-0123456789abcdef\n",
        f"{packages}/installed.py": f"{SERVES}{reads_dotenv}serve()",
        "my pipx/env/bin/installed": start,
        "scripts/start": WRAPPER,
        "scripts/proxy.py": "open('proxy.log', 'a')\nimport installed\n",
        "proxy.log": "from a try by hand",
        "node_modules/tool/cli.js": NODE,
        "node_modules/word/index.js": "module.exports = 'served'",
    }
    folder_of(project, files)
    folder_of(tmp_path, {"elsewhere/proxy.py": SERVES + "serve()"})
    for link, target in {
        "bin/installed": env / "bin/installed",
        "node_modules/.bin/tool": project / "node_modules/tool/cli.js",
    }.items():
        target.chmod(0o755)
        (project / link).parent.mkdir()
        (project / link).symlink_to(target)
    monkeypatch.chdir(project)
    with (
        sidecar_of(command, project / "out") as sidecar,
        started(sidecar, tmp_path, meter) as proxy,
    ):
        assert ask(proxy) == "served"
