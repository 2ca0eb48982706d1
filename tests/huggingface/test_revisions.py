"""A run keeps the revision of its dataset, shown with the real library and a Hub on loopback."""

import hashlib
import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from soma_bench import UsageError
from support import clean_env
from support.tasks import jsonl, source, swebench_row, with_cache

OLD, NEW = "a" * 40, "b" * 40
# One process, since the library is slow to import. It answers each line of flags with a plan.
PLANNER = """import json, sys, datasets
from attrs import evolve
from soma_bench import Environment, Plan, Registry, Settings, UsageError, execute
datasets.config.USE_PARQUET_EXPORT = False  # that is asked of another host than the Hub
registry = Registry.discover()
for line in sys.stdin:
    flags = json.loads(line)
    datasets.config.HF_HUB_OFFLINE = flags.pop("offline", False)
    try:
        plan = Plan.of(registry, Settings.load(**flags))
        local = {"environment": Environment(), "base_commit": None}  # so that it needs no image
        attempts = [evolve(each, task=evolve(each.task, **local)) for each in plan.attempts]
        execute(registry, evolve(plan, attempts=attempts))
        print(json.dumps([task.prompt.split()[0] for task in plan.tasks]), flush=True)
    except UsageError as error:
        print(json.dumps(str(error)), flush=True)
"""


class Hub(BaseHTTPRequestHandler):
    """Has one dataset, whose newer commit rewrites one row and drops the other."""

    def do_GET(self):
        path = unquote(self.path.partition("?")[0])
        asked = re.search(r"/(?:resolve|revision|tree|paths-info)/(\w+)/?(.*)", path)
        revision, name = asked.groups() if asked else ("main", "")
        commit = {"main": self.server.head, "v1": OLD}.get(revision, revision)
        rows = [swebench_row(1, problem_statement="old"), swebench_row(2, problem_statement="old")]
        if commit == NEW:
            rows = [swebench_row(1, problem_statement="new")]
        files = {"README.md": "Lamps", "test.jsonl": "\n".join(map(json.dumps, rows))}
        listing = [
            {"type": "file", "path": each, "size": len(text), "oid": commit}
            for each, text in files.items()
        ]
        if "/resolve/" in path:
            body = files.get(name)
        elif "/paths-info/" in path:
            wanted = unquote(self.rfile.read(int(self.headers["Content-Length"])).decode())
            body = json.dumps([each for each in listing if each["path"] in wanted])
        elif "/tree/" in path:
            body = None if name else json.dumps(listing)
        else:
            body = json.dumps({"id": "acme/lamps", "sha": commit})
        content = (body or "").encode()
        self.send_response(404 if body is None else 200)
        if body is None:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha256(content).hexdigest()[:40])
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_HEAD = do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.head = OLD
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run(hub, tmp_path):
    variables = {
        "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
        "HF_HOME": tmp_path / "hf",
        "HF_HUB_CACHE": tmp_path / "hf/hub",
        "HF_HUB_OFFLINE": 0,
        "HF_HUB_DISABLE_TELEMETRY": 1,
        "HF_UPDATE_DOWNLOAD_COUNTS": 0,
        "HF_TOKEN": "",
        "SOMA_BENCHMARK_CACHE_DIR": tmp_path / "cache",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    argv = [sys.executable, "-c", PLANNER]
    with subprocess.Popen(argv, cwd=tmp_path, env=clean_env(variables), **pipes) as planner:

        def ask(**flags):
            usual = {"benchmark": "acme/lamps", "backend": "noop", "sandbox": "local"}
            usual |= {"grade": False, "retries": 0}
            print(json.dumps(usual | flags), file=planner.stdin, flush=True)
            return json.loads(planner.stdout.readline())

        yield ask


@pytest.mark.full
def test_a_run_resumes_with_the_revision_that_it_began_with(hub, run, tmp_path):
    def recorded(folder):
        record = json.loads((tmp_path / folder / "run.json").read_text())
        return record["task_settings"]["dataset_revision"]

    assert run(limit=1) == ["old"]
    assert recorded("outputs/lamps-noop") == [f"acme/lamps@{OLD}"]
    assert run(limit=1, offline=True) == ["old"]
    hub.head = NEW
    assert run(instance_id="Acme__lamp-2") == ["old"]
    assert run() == ["old", "old"]
    assert run(output_dir="tagged", dataset_revision="v1") == ["old", "old"]
    assert recorded("tagged") == recorded("outputs/lamps-noop") == [f"acme/lamps@{OLD}"]
    assert run(output_dir="later") == ["new"]
    assert recorded("later") == [f"acme/lamps@{NEW}"]
    assert f"cannot be reached for revision {OLD}" in run(offline=True)


def test_a_local_file_has_no_revision(tmp_path):
    settings = with_cache(tmp_path, dataset_revision="v1")
    with pytest.raises(UsageError, match="has no --dataset-revision"):
        source("huggingface").load(jsonl(tmp_path / "rows.jsonl", swebench_row()), settings)


def test_a_revision_of_a_dataset_that_is_not_read_is_named(tmp_path, capsys):
    settings = with_cache(tmp_path, dataset_revision="acme/typo@v1")
    source("huggingface").load(jsonl(tmp_path / "rows.jsonl", swebench_row()), settings)
    assert "acme/typo is not used" in capsys.readouterr().err
