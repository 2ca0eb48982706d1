"""With no flag, a miner reads its own code and its Python's packages, and reaches nothing else."""

import json
import socket
import subprocess
import sys
import urllib.request

import pytest

from soma_bench import UsageError, load_run
from soma_bench.testing import ScriptedModel
from soma_bench_miner._sidecar import confinement
from support import BASE_IMAGE, need
from support.core import SOLVE, make_tasks, run_args, start
from support.miner import chat, context_for, miner_source, request, session_of, sidecar_of
from support.tasks import folder_of

pytestmark = pytest.mark.new_python  # a miner tries to read the command's variables in /proc

REPORTS = """
def compress_messages(messages):
    raise SystemExit("REACHED " + ",".join(name for name, works in RESULTS.items() if works) + ";")
"""
TRIES = """
import os, socket
import attrs, helper, in_project
def works(step):
    try:
        step()
        return True
    except OSError:
        return False
def command():
    return open(f"/proc/{os.getppid()}/stat").read().rpartition(")")[2].split()[1]
RESULTS = {
    "own": works(lambda: open("notes", "w").write(open(__file__).read())),
    "dotenv": works(lambda: open(HERE + "/.env").read()),
    "solution": works(lambda: open(HERE + "/tasks/t00/solution.sh").read()),
    "environ": works(lambda: open(f"/proc/{command()}/environ").read()),
    "write": works(lambda: open(HERE + "/written", "w")),
    "tcp": works(lambda: socket.create_connection(("127.0.0.1", PORT))),
    "udp": works(lambda: socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", PORT))),
    "unix": works(lambda: socket.socket(socket.AF_UNIX).connect(HERE + "/socket")),
}
"""


@pytest.fixture(autouse=True)
def needs_landlock():
    need(confinement.is_available(), "needs Landlock and libseccomp")


@pytest.fixture
def project(tmp_path):
    """A user's folder that is on PYTHONPATH, with listeners of our own."""
    make_tasks(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as unix:
        unix.bind(str(tmp_path / "socket"))
        unix.listen()
        miner = f"HERE, PORT = {str(tmp_path)!r}, {tcp.getsockname()[1]}\n{TRIES}{REPORTS}"
        files = {"mine/spy.py": miner, "mine/helper.py": "", "in_project.py": ""}
        folder_of(tmp_path, files | {".env": "NOTE=x\n", "tasks/t00/solution.sh": "true"})
        yield {"PYTHONPATH": tmp_path}


def reached(ran):
    return (ran.stdout + ran.stderr).split("SystemExit: REACHED ")[1].split(";")[0].split(",")


@pytest.mark.parametrize("command", ["run", "check", "replay"])
def test_k3_a_miner_reaches_only_its_own_files(cli, project, command):
    args = {
        "run": run_args("--miner", "mine/spy.py"),
        "check": ["miner", "check", "mine/spy.py"],
        "replay": ["miner", "replay", "mine/spy.py", "--tokenizer", "none"],
    }
    with ScriptedModel(SOLVE) as model:
        assert reached(cli(*args[command], env=project | model.env)) == ["own"]


def test_k3_a_served_miner_is_confined_too(project, tmp_path):
    with start(["miner", "serve", "mine/spy.py", "--port", "0"], tmp_path, project) as server:
        try:
            url = server.stdout.readline().split()[-1]
            body = json.dumps({"payload": {"messages": chat("x")}}).encode()
            with pytest.raises(urllib.error.HTTPError) as refused:
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                    f"{url}/transform", body
                )
            assert "REACHED own;" in refused.value.read().decode()
        finally:
            server.terminate()


@pytest.mark.full
def test_one_flag_grants_a_path_and_one_turns_confinement_off(cli, project):
    check = ["miner", "check", "mine/spy.py"]
    assert reached(cli(*check, "--miner-read", "tasks", env=project)) == ["own", "solution"]
    assert reached(cli(*check, "--miner-read", ".", env=project)) == ["own", "solution"]
    assert len(reached(cli(*check, "--no-confine-miner", env=project))) == 8


@pytest.mark.parametrize("marker", ["tasks/__init__.py", "tasks/common/__init__.py", "notes.md"])
def test_tests_among_the_tasks_stay_hidden_though_python_could_import_them(
    tmp_path, monkeypatch, marker
):
    folder_of(tmp_path, {marker: "", "tasks/common/test_it.py": "", "lib/mine.py": ""})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    top = f"import lib.mine\nopen('{tmp_path}/tasks/common/test_it.py')"
    context = context_for(tmp_path / "out", tasks=tmp_path / "tasks")
    with pytest.raises(UsageError, match=r"Permission denied: .*test_it\.py"):
        sidecar_of(miner_source("", top), context).__enter__()


def test_a_refused_file_names_the_remedy(tmp_path):
    secret = folder_of(tmp_path, {"words.txt": "x"}) / "words.txt"
    with pytest.raises(UsageError, match="--miner-read PATH"):
        sidecar_of(miner_source("", f"open('{secret}')"), context_for(tmp_path)).__enter__()


@pytest.mark.full
def test_packages_threads_and_programs_still_work(tmp_path):
    top = "import asyncio, multiprocessing, ssl, subprocess, sys, tempfile\n"
    top += "import numpy, scipy.linalg, soma_bench"
    body = """
        asyncio.run(asyncio.to_thread(scipy.linalg.inv, numpy.eye(300)))
        multiprocessing.Lock()
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([sys.executable, "-c", "import attrs"], cwd=folder, check=True)
        messages[-1]["content"] = subprocess.check_output("echo ran", shell=True, text=True)
    """
    with session_of(miner_source(body, top), tmp_path) as session:
        assert session.compress(request(chat("x")))[-1]["content"] == "ran\n"


def test_a_python_in_the_users_own_folder_keeps_its_packages(cli, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    (packages,) = tmp_path.glob("lib/*/site-packages")
    folder_of(packages, {"installed/__init__.py": "", "installed/data.txt": "x"})
    source = f"""
import installed, os, pathlib
pathlib.Path(installed.__file__).with_name("data.txt").read_text()
RESULTS = {{"own": True, "dotenv": os.system("cat {tmp_path}/.env") == 0}}
"""
    folder_of(tmp_path, {"spy.py": source + REPORTS, ".env": "NOTE=x\n"})
    assert reached(cli("miner", "check", "spy.py", "--miner-python", "bin/python")) == ["own"]


@pytest.mark.docker
def test_where_the_kernel_cannot_confine_a_container_does(tmp_path, monkeypatch):
    monkeypatch.setattr(confinement, "is_available", lambda: False)
    source = miner_source(
        'messages[-1]["content"] = str(os.listdir("/sys/class/net"))', "import os"
    )
    context = context_for(tmp_path)
    context.settings.environment["SOMA_MINER_IMAGE"] = BASE_IMAGE
    with sidecar_of(source, context) as sidecar, sidecar.session(tmp_path) as session:
        assert session.compress(request(chat("x")))[-1]["content"] == "['lo']"
        assert session.sandbox_facts["image"] == BASE_IMAGE


SETS_RESULT = """
import os
def setting(name):
    return os.environ.get("TRIM_" + name, "default")
def compress_messages(messages):
    return [m | {{"content": {value}}} if m["role"] == "tool" else m for m in messages]
"""


# Each name starts differently, so that no way of reading can stand in for another.
WAYS_TO_READ = {
    "LINES_KEPT": 'os.environ.get("LINES_KEPT", "default")',
    "WIDTH_KEPT": 'os.getenv("WIDTH_KEPT")',
    "TRIM_KEEP": 'setting("KEEP")',
    "SNIP_AT": 'next(v for k, v in os.environ.items() if k.startswith("SNIP"))',
}


@pytest.mark.full
def test_n16_a_variable_that_a_miner_reads_is_passed_and_recorded(cli, tmp_path):
    make_tasks(tmp_path)
    (tmp_path / "trim.py").write_text(SETS_RESULT.format(value=" + ".join(WAYS_TO_READ.values())))
    with ScriptedModel(SOLVE) as model:
        first = dict(zip(WAYS_TO_READ, "1234", strict=True))
        cli(*run_args("--miner", "trim.py"), env=model.env | first)
        others = dict.fromkeys(WAYS_TO_READ, "9")
        changed = cli(*run_args("--miner", "trim.py"), env=model.env | others)
    assert model.exchanges[-1].body["messages"][-1]["content"] == "1234"
    assert changed.returncode == 2
    for name in WAYS_TO_READ:
        assert f"variable {name} has changed" in changed.stderr


def test_n16_a_secret_that_a_miner_reads_is_refused_before_any_call(cli, tmp_path):
    make_tasks(tmp_path)
    (tmp_path / "trim.py").write_text(SETS_RESULT.format(value='os.environ.get("HF_TOKEN")'))
    with ScriptedModel(SOLVE) as model:
        ran = cli(*run_args("--baseline", "--miner", "trim.py"), env=model.env | {"HF_TOKEN": "x1"})
    assert (ran.returncode, model.exchanges) == (2, []) and "reads HF_TOKEN" in ran.stderr


def test_n16_a_variable_under_a_computed_name_is_a_fault_and_no_silent_default(cli, tmp_path):
    make_tasks(tmp_path)
    source = miner_source('os.environ.get("my_keep".upper(), 30)', "import os")
    (tmp_path / "trim.py").write_text(source)
    with ScriptedModel(SOLVE) as model:
        cli(*run_args("--miner", "trim.py"), env=model.env | {"MY_KEEP": "17"})
    failure = load_run(tmp_path / "out").results[0].failure
    assert (failure.kind, model.exchanges) == ("miner", []) and "MY_KEEP" in failure.message
