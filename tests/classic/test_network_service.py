"""The SOMA network's service starts us as docs/switching.md says, and reads what it reads today."""

import json
import platform
import re
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from attrs import frozen

from support import BASE_IMAGE, clean_env, rough_provider, rows
from support.backends import BUGGY, lamp_task
from support.dind import content_of, data_folder_with, prebaked
from support.docker import (
    PULL,
    Relay,
    build_image,
    closed_port,
    docker,
    image_exists,
    small_image,
    unique,
)
from support.jev import billed, with_jev
from support.tasks import folder_of, jsonl

ID = "Acme__lamp-7"
MODEL = "anthropic/claude-haiku-5.5"
GRACE = "COMPACT_BENCH_AGENT_TIMEOUT_GRACE_SECONDS"
FIX = "sed -i 's/- 2/- 1/' lamp.py"
# Enough for Claude Code and for capturing a patch. Each megabyte is copied a dozen times.
PROGRAMS = (
    "awk bash cat chmod comm cp cut dirname env find git grep head id ln ls mkdir mktemp mv perl "
    "rm sed sh sort tail tar touch tr true uname uniq wc xargs"
)
RUN_TESTS = """#!/bin/sh
grep -q 'level - 1' /repo/lamp.py && outcome=passed || outcome=failed
echo '{"tests": [{"nodeid": "t.py::dim", "outcome": "'$outcome'"}]}' > /tmp/report.json
"""
DOCKERFILE = """
FROM {small} AS env
COPY --from={base} {lib}/libpthread.so.0 {lib}/libdl.so.2 {lib}/librt.so.1 {lib}/
COPY lamp.py /repo/
RUN ["sh", "-c", "ln -s usr/bin /bin && cd /repo && git init -q && git add . && {commit}"]
FROM env AS test
COPY run_tests.sh /soma/
RUN chmod +x /soma/run_tests.sh
"""
MINER = """
def compress_messages(messages, path, metadata, services):
    print(path)
    services.jev.decide(state=metadata["task"], questions={"keep": {"type": "noul"}})
    for message in messages:
        for block in message["content"]:
            if isinstance(block, dict) and block["type"] == "tool_result":
                block["content"] = "[[CMP]]"
    return messages
"""
COMMAND = (
    "benchmark-solve --agent-name claude_code --benchmark soma-is-tasks --instance-id {id} "
    "--execute --swerebench-eval --output-dir {folder} --run-id-header-value 7 --ignore-api-key "
    "--compression-script-path {miner}"
)


@frozen
class Published:
    repository: str
    row: dict
    content: str


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A task as the competition has it: the row's own names lead to no image."""
    lib, commit = (
        f"/lib/{platform.machine()}-linux-gnu",
        "git -c user.name=t -c user.email=t commit -m t",
    )
    with closed_port() as port, small_image(PROGRAMS) as small:
        recipe = DOCKERFILE.format(small=small, base=BASE_IMAGE, lib=lib, commit=commit)
        files = {"lamp.py": BUGGY, "run_tests.sh": RUN_TESTS, "Dockerfile": recipe}
        context = folder_of(tmp_path_factory.mktemp("images"), files)
        private, repository = (f"127.0.0.1:{port}/acme/{unique()}" for _ in range(2))
        env, test, mirror = f"{private}:lamp", f"{private}:lamp.test", f"{repository}:{ID}.test"
        build_image(env, "--target=env", context)
        build_image(mirror, "--target=test", context)
        data, content = data_folder_with(env), content_of(env)
        docker("rmi", env)
        row = {
            "instance_id": ID,
            "repo": "Acme/lamp",
            "problem_statement": "dim is off by one.",
            "FAIL_TO_PASS": ["t.py::dim"],
            "images": {"env": {"ref": env, "workdir": "/repo"}, "test": {"ref": test}},
        }
        with prebaked(f"{repository}:{ID.lower()}", data):
            yield Published(repository, row, content)
        subprocess.run(["docker", "rmi", test, mirror, env], capture_output=True)


def start(folder, line, env):
    argv = [sys.executable, "-m", "soma_bench", *shlex.split(line)]
    done = subprocess.run(argv, cwd=folder, env=clean_env(env), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def watch_requests(provider, also=lambda: None):
    """Each request's path and headers, which the rough provider does not keep itself."""
    seen = []

    class Handler(provider.RequestHandlerClass):
        def do_POST(self):
            seen.append((self.path.partition("?")[0], self.headers, also()))
            return super().do_POST()

    provider.RequestHandlerClass = Handler
    return seen


@frozen
class Solved:
    folder: Path
    row: dict
    answer: dict
    provider: object
    requests: list
    project: str

    @property
    def fields(self):
        return self.row["metadata"]


@pytest.fixture(scope="module")
def solved(published, tmp_path_factory):
    """One run of the service's command, with no key, through faults, by the real Claude Code."""
    home, project = tmp_path_factory.mktemp("service"), unique("soma-copilot-run")
    folder = home / "run-7/sandbox-output"
    miner = (
        folder_of(folder, {"copilot-miner/base_miner.py": MINER}) / "copilot-miner/base_miner.py"
    )
    of_project = f"--filter=label=com.docker.compose.project={project}"
    provider = with_jev(["cat lamp.py", FIX], at={2: "503", 3: "stale"})
    roles = '--format={{.Label "soma-bench.role"}}'
    requests = watch_requests(provider, lambda: sorted(docker("ps", roles, of_project).split()))
    env = {
        "LLM_MODEL": MODEL,
        "LLM_BASE_URL": provider.env["LLM_BASE_URL"].removesuffix("/v1"),
        "SOMA_BENCHMARK_CACHE_DIR": home / "cache",
        "SOMA_TASK_DIND_PREBAKED_REPO": published.repository,
        "SOMA_HARNESS_AGENT_TIMEOUT_SECONDS": 3000,
        "SOMA_COPILOT_AGENT_TIMEOUT_SECONDS": 1,
        "SOMA_COPILOT_RUN_ID": 7,
        "SOMA_COPILOT_COMPOSE_PROJECT": project,
        "SOMA_COPILOT_COMPRESSION_SERVICE_IMAGE": BASE_IMAGE,
        "SOMA_CLAUDE_CODE_MAX_TURNS": 40,
        "SOMA_CLAUDE_CODE_DISALLOWED_TOOLS": "",
    }
    start(home, f"benchmark-load-tasks --tasks {jsonl(home / 'tasks.jsonl', published.row)}", env)
    assert not image_exists(published.row["images"]["env"]["ref"])
    with provider:
        done = start(home, COMMAND.format(id=ID, folder=folder, miner=miner), env)
    assert not docker("ps", "-aq", of_project) and not docker("volume", "ls", "-q", of_project)
    assert miner.read_text() == MINER
    (row,) = rows(folder)
    return Solved(folder, row, json.loads(done.stdout), provider, requests, project)


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.mark.docker
class TestTheServicesCommand:
    def test_it_resolves_the_task_in_the_published_images(self, solved, published):
        assert (solved.row["status"], "error" in solved.row) == ("completed", False)
        assert solved.fields["patch_evaluation"]["resolved"] is True
        assert content_of(solved.fields["sandbox"]["image_id"]) == published.content
        patch = Path(solved.fields["patch_capture"]["patch_path"])
        assert "+    return level - 1" in patch.read_text()
        assert patch.parent == Path(solved.fields["tmp_run_dir"], "patch-eval")

    def test_the_run_id_is_the_bearer_token_of_the_agents_calls_and_of_jevs(self, solved):
        assert {path for path, _, _ in solved.requests} == {"/v1/messages", "/v1/systemone"}
        for _, headers, _ in solved.requests:
            assert headers.get_all("authorization") == ["Bearer 7"]
            assert (headers["x-run-id"], headers["x-api-key"]) == ("7", None)

    def test_its_teardown_can_find_every_container(self, solved):
        # The grader's container starts in the background, so it may or may not be there yet.
        assert solved.requests[-1][2] in (["agent", "miner"], ["agent", "grader", "miner"])
        assert solved.fields["compose_project"] == solved.project

    def test_the_figures_that_it_reports_are_the_bills(self, solved):
        fields, bill = solved.fields, solved.provider.bill
        kinds = {"input": "input", "cache_read": "cache_read", "output": "output"}
        for ours, theirs in (kinds | {"cache_creation": "cache_write"}).items():
            assert fields["token_usage"][f"{ours}_tokens"] == sum(line[theirs] for line in bill)
            assert fields["sdk_token_usage"][f"{ours}_tokens"] == sum(line[theirs] for line in bill)
        assert fields["token_usage"]["total"]["output_tokens"] == 120
        assert fields["service_usage"] == billed(solved.provider.jev_bill)
        assert (fields["agent_steps"], fields["service_usage"]["jev"]["calls"]) == (3, 3)
        assert "[[CMP]]" in json.dumps(solved.provider.seen[-1]["messages"])

    def test_the_row_and_the_plan_have_its_names_and_settings(self, solved):
        plan = json.loads((solved.folder / "run-plan.json").read_text())
        names = [
            solved.answer["agent_name"],
            plan["runtime_backend"],
            solved.row["runtime_backend"],
        ]
        assert names == ["claude_code"] * 3
        settings = {
            "run_id": "7",
            "exit_code": 0,
            "agent_timeout_seconds": 3000,
            "proxy_upstream_base_url": solved.provider.env["LLM_BASE_URL"].removesuffix("v1"),
            "proxy_openai_translation": "0",
            "anthropic_model": MODEL,
            "permission_mode": "bypassPermissions",
            "max_turns": 40,
            "disallowed_tools": "",
            "runtime_options": plan["runtime_options"],
        }
        assert {name: solved.fields[name] for name in settings} == settings
        assert re.fullmatch(r"http://[\d.:]+", solved.fields["anthropic_base_url"])
        flags = {
            "run_id_header_value": "7",
            "ignore_api_key": True,
            "compression_script_path": solved.fields["compression_script_path"],
            "claude_code_max_turns": 40,
        }
        assert flags.items() <= plan["runtime_options"].items()

    def test_the_files_that_it_uploads_are_there(self, solved):
        fields, attempt = solved.fields, solved.folder / "instances" / ID / "claude-code"
        assert Path(fields["tmp_run_dir"]) == attempt
        for name in ("command.txt", "prompt.txt", "stdout.log", "stderr.log"):
            assert (attempt / name).is_file()
        assert fields["stream_log_path"] == str(attempt / "claude-code-stream.log")
        assert lines_of(fields["stream_log_path"])[-1]["type"] == "result"

        events = lines_of(fields["trajectory_path"])
        assert events == lines_of(solved.folder / f"claude-code-trajectory-{ID}.jsonl")
        types = [event["type"] for event in events]
        assert [types[0], *types[-2:]] == ["runner.start", "ResultMessage", "runner.end"]
        assert types.count("AssistantMessage") == 3

        assert fields["compression-service_log"] == str(attempt / "compression-service.log")
        log = Path(fields["compression-service_log"]).read_text()
        calls = re.findall(r"\[compression-service\]\[compressor\.exec\] (.*)", log)
        read = {"request_id", "path", "ok", "compressor_loaded", "duration_ms", "stderr"}
        read |= {"input_messages", "output_messages", "stdout"}
        assert [read - json.loads(call).keys() for call in calls] == [set()] * 3
        assert json.loads(calls[0])["stdout"] == "/v1/messages\n"

    def test_run_finds_the_same_images(self, solved, published, cli, tmp_path):
        docker("rmi", *(image["ref"] for image in published.row["images"].values()))
        tasks = jsonl(tmp_path / "tasks.jsonl", published.row)
        flags = ["--backend", "command", "--command", FIX, "--repetitions", 2, "--concurrency", 2]
        flags += ["--dind-repository", published.repository, "--output-dir", "out"]
        done = cli("run", "--tasks", tasks, *flags)
        verdicts = [
            row["metadata"]["patch_evaluation"]["resolved"] for row in rows(tmp_path / "out")
        ]
        assert (verdicts, done.stderr.count("Taking ")) == ([True, True], 1)


@pytest.fixture
def solve(cli, tmp_path):
    """The service's command without grading, on a task folder. Gives the row's `metadata` too."""

    def run(provider, *flags, **env):
        task = ["--benchmark", lamp_task(tmp_path), "--instance-id", "lamp", "--output-dir", "out"]
        service = ["--execute", "--run-id-header-value", 7, "--ignore-api-key", "--model", MODEL]
        env["LLM_BASE_URL"] = provider.env["LLM_BASE_URL"]
        with provider:
            done = cli(
                "benchmark-solve", "--agent-name=claude_code", *task, *service, *flags, env=env
            )
        assert done.returncode == 0
        assert all(Path(path).is_file() for path in done.json()["outputs"].values())
        (row,) = rows(tmp_path / "out")
        return row, row["metadata"]

    return run


@pytest.mark.full
def test_a_call_without_usage_leaves_the_service_the_other_calls_tokens(solve):
    provider = rough_provider(["ls", FIX], at={2: "no_usage"})
    requests = watch_requests(provider)
    _, fields = solve(provider, "--sandbox=local", "--no-cache-marks", PROXY_OPENAI_TRANSLATION="1")
    assert {path for path, _, _ in requests} == {"/v1/chat/completions"}
    assert fields["proxy_openai_translation"] == "1"
    for kind in ("input", "cache_read", "output"):
        assert fields["token_usage"][f"{kind}_tokens"] is None
        assert fields[f"{kind}_tokens"] == provider.bill[0][kind] + provider.bill[2][kind] > 0


@pytest.mark.full
@pytest.mark.parametrize("seconds", [0.1, 8])
def test_the_deadline_ends_the_agent_and_its_retries(solve, seconds):
    """The retry would come much later. Grading is on, so that no alarm writes the row."""
    provider = rough_provider(["ls"], at={1: "503"})
    flags = ["--sandbox=local", "--retry-delay=600", "--timeout=600", "--swerebench-eval"]
    row, fields = solve(provider, *flags, SOMA_HARNESS_AGENT_TIMEOUT_SECONDS=seconds, **{GRACE: 0})
    cause = "No capacity just now." if provider.bill else "The run's deadline stopped the agent"
    assert cause in row["error"] and "\n" not in row["error"]
    assert (row["status"], fields["tries"], len(provider.bill) < 2) == ("runtime-error", 1, True)
    assert Path(fields["trajectory_path"]).is_file()


@pytest.mark.docker
def test_a_pull_that_never_ends_still_leaves_a_row(solve):
    over = threading.Event()
    with Relay() as relay:
        relay.answers[r"GET \S*/images/"] = lambda: (404, {"message": "No such image"})
        relay.answers[PULL] = lambda: over.wait() and (500, {"message": "too late"})
        limits = {"SOMA_COPILOT_AGENT_TIMEOUT_SECONDS": 1, GRACE: 4}
        try:
            row, fields = solve(rough_provider([]), DOCKER_HOST=relay.url, **limits)
        finally:
            over.set()
    assert (row["status"], row["runtime_backend"]) == ("runtime-error", "claude_code")
    assert row["error"] == "The run's deadline passed while setting up, before any model call."
    assert fields["token_usage"]["input_tokens"] == 0
