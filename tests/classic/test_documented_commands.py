"""Each command line that today's users were given, on the real agents and a scripted model."""

import json
import re
import shlex
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from soma_bench.recording import read_calls
from soma_bench.testing import Edit, ScriptedModel, Shell, by_prompt, steps
from support import BASE_IMAGE, ROOT, clean_env, rows
from support.backends import BUGGY, apply_gold, assert_billed
from support.docker import build_image

pytestmark = pytest.mark.standins

VERIFIED = "SWE-bench/SWE-bench_Verified"
FLASK = "pallets__flask-5014"
LONG_OUTPUT = Shell("seq 1500")
MINER = """
import os

def compress_messages(messages=None, path=None, metadata=None):
    note = f"{__file__} {os.listdir('/sys/class/net')}"
    return [{**m, "content": note} if m["role"] == "tool" else m for m in messages]
"""
RUN_TESTS = """#!/usr/bin/python3
import json, sys
sys.path.insert(0, "/repo")
import lamp
outcome = "passed" if lamp.dim(3) == 2 else "failed"
json.dump({"tests": [{"nodeid": "t.py::dim", "outcome": outcome}]}, open("/tmp/report.json", "w"))
"""


@pytest.fixture(scope="module")
def documented(shared):
    """The command lines in their order. One of them lacks a backslash, which is put right."""
    text = next(shared.glob("seeds/000_*")).read_text()
    found = re.findall(r"^.*python -m soma_bench .*(?:\n +--.*)*", text, re.MULTILINE)
    assert len(found) == 6
    return [" ".join(line.replace("\\\n", " ").split()) for line in found]


@pytest.fixture(scope="module")
def standins(shared):
    lines = (shared / "data/swebench-verified-standins.jsonl").read_bytes().splitlines()
    return {row["instance_id"]: row for row in map(json.loads, lines)}


@pytest.fixture
def model(standins):
    scripts = {
        row["problem_statement"].splitlines()[0]: steps(LONG_OUTPUT, Shell(apply_gold(row)))
        for row in standins.values()
    }
    scripts["dim is off"] = steps(Edit("lamp.py", "- 2", "- 1"), Shell("cd /; swe-exec pwd"))
    with ScriptedModel(by_prompt(scripts)) as server:
        yield server


@pytest.fixture
def shell(cli, tmp_path, shared, model):
    """Runs a line in a folder with a `.env`, and with the stand-ins cached as the dataset."""
    settings = {
        "LLM_MODEL": "openrouter/acme/scripted",
        "OPENROUTER_BASE_URL": model.base_url,
        "OPENROUTER_API_KEY": model.api_key,
        "SOMA_BENCHMARK_CACHE_DIR": tmp_path / "cache",
        "SOMA_COPILOT_COMPOSE_FILE": "compose.yml",
    }
    (tmp_path / ".env").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
    dataset = shared / "data/swebench-verified-standins.jsonl"
    assert cli("benchmark-load-tasks", "--tasks", dataset, "--benchmark", VERIFIED).returncode == 0

    def run(line, env=None, **values):
        line = line.replace("uv run python", shlex.quote(sys.executable))
        for name, value in values.items():
            flag = "--" + name.replace("_", "-")
            line, count = re.subn(rf"{flag} \S+", shlex.join([flag, str(value)]), line)
            assert count == 1, flag
        argv = ["bash", "-c", line]
        done = subprocess.run(
            argv, cwd=tmp_path, env=clean_env(env), capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), done.stderr

    return run


@pytest.fixture
def soma_tasks(tmp_path):
    name, context = f"soma-test/classic-{uuid.uuid4().hex[:8]}", tmp_path / "images"
    context.mkdir()
    (context / "lamp.py").write_text(BUGGY)
    (context / "run_tests.sh").write_text(RUN_TESTS)
    (context / "run_tests.sh").chmod(0o755)
    (context / "Dockerfile").write_text(
        f"FROM {BASE_IMAGE} AS env\nCOPY lamp.py /repo/\n"
        "RUN cd /repo && git init -q && git add . "
        "&& git -c user.name=t -c user.email=t commit -qm t\n"
        "FROM env AS test\nCOPY run_tests.sh /soma/\n"
    )
    for stage in ("env", "test"):
        build_image(f"{name}:{stage}", f"--target={stage}", context)
    row = {
        "instance_id": "acme__lamp-7",
        "repo": "acme/lamp",
        "problem_statement": "dim is off by one.",
        "FAIL_TO_PASS": ["t.py::dim"],
        "PASS_TO_PASS": ["t.py::gone"],
        "images": {
            stage: {"ref": f"{name}:{stage}", "workdir": "/repo"} for stage in ("env", "test")
        },
    }
    (tmp_path / "tasks-1.jsonl").write_text(json.dumps(row) + "\n")
    yield tmp_path / "tasks-1.jsonl"
    subprocess.run(["docker", "rmi", f"{name}:test", f"{name}:env"], capture_output=True)


def solved(answer, model):
    """The row of a solve, once all that the network's parser reads of it has been checked."""
    assert all(Path(path).is_file() for path in answer["outputs"].values())
    folder = Path(answer["outputs"]["output_json"]).parent
    (row,) = rows(folder)
    fields = row["metadata"]
    assert (row["status"], "error" in row) == ("completed", False)
    assert Path(fields["patch_capture"]["patch_path"]).read_text().startswith("diff --git")
    assert Path(fields["trajectory_path"]).stat().st_size > 0
    assert (
        Path(fields["tmp_run_dir"])
        == folder / "instances" / row["instance_id"] / answer["agent_name"]
    )
    assert (fields.get("agent_steps") or fields["token_usage"]["model_calls_count"]) == 3
    assert_billed(row, model.billed())
    assert fields["token_usage"]["total"]["total_tokens"] == model.billed().total_tokens
    assert (
        {each.body["model"] for each in model.exchanges} == {answer["model"]} == {"acme/scripted"}
    )
    summary = json.loads((folder / "evaluation-summary.json").read_text())
    assert summary["patch_capture"]["rows_with_changes"] == 1
    assert summary["patch_evaluation"]["resolved_count"] == fields["patch_evaluation"]["resolved"]
    return folder, fields


def test_openclaw_on_one_instance(shell, documented, model, tmp_path):
    plugin = ROOT / "examples/context-engine"
    answer, _ = shell(documented[0], instance_id=FLASK, openclaw_plugin_path=plugin)
    folder, fields = solved(answer, model)
    assert folder == tmp_path / "outputs/soma-bench-local/SWE-bench-SWE-bench_Verified" / FLASK
    assert fields["patch_evaluation"]["resolved"] is True
    assert fields["plugin"]["enabled"] and fields["plugin"]["reinstall_performed"]
    assert "characters left out" in model.exchanges[-1].text
    assert any((folder / "openclaw-gateway-state/plugin-artifacts").rglob("*.jsonl"))


def test_openclaw_on_a_manifest_shares_a_gateway_and_an_install(
    cli, shell, documented, model, standins, tmp_path
):
    manifest = tmp_path / "manifest.jsonl"
    cli("benchmark-make-manifest", "--benchmark", VERIFIED, "--limit", 2, "--output-file", manifest)
    plugin = ROOT / "examples/context-engine"
    answer, said = shell(documented[1], dataset=manifest, openclaw_plugin_path=plugin)
    assert (answer["status"], answer["result_count"]) == ("completed", 2)
    results = rows(Path(answer["output_json"]).parent)
    assert [row["instance_id"] for row in results] == list(standins)[:2]
    for row in results:
        fields = row["metadata"]
        assert (fields["gateway_starts"], fields["plugin"]["enabled"]) == (1, True)
        assert fields["patch_evaluation"]["status"] == "disabled"
        title = standins[row["instance_id"]]["problem_statement"].splitlines()[0]
        assert_billed(row, model.billed(title))
    assert len({row["metadata"]["plugin"]["install_id"] for row in results}) == 1
    assert said.count("Starting OpenClaw's gateway") == 1


def test_copilot_on_one_instance(shell, documented, model):
    answer, said = shell(documented[2], instance_id=FLASK)
    folder, fields = solved(answer, model)
    assert fields["patch_evaluation"]["resolved"] is True
    assert (fields["compression"]["miner"], fields["compression"]["calls"]) == ("identity", 3)
    for name in ("command.txt", "prompt.txt", "stdout.log", "stderr.log", "../run-plan.json"):
        assert (folder / "instances" / FLASK / "copilot" / name).is_file()
    trajectory = folder / f"copilot-trajectory-{FLASK}.jsonl"
    assert trajectory.read_bytes() == Path(fields["trajectory_path"]).read_bytes()
    assert fields["compose_project"] and fields["exit_code"] == 0
    assert fields["swe_sandbox_image"].endswith("pallets_1776_flask-5014:latest")
    assert "SOMA_COPILOT_COMPOSE_FILE is not a setting" in said


@pytest.mark.parametrize("image", ["small", pytest.param("whole", marks=pytest.mark.full)])
def test_copilot_with_a_miner_in_a_container(shell, documented, model, tmp_path, image):
    (script := tmp_path / "your_miner.py").write_text(MINER)
    env = {"SOMA_MINER_BASE_IMAGE": BASE_IMAGE}
    if image == "small":  # spares the install of the contract's packages
        (tmp_path / "service").mkdir()
        (tmp_path / "service/Dockerfile").write_text(f"FROM {BASE_IMAGE}\n")
        env = {"SOMA_COPILOT_COMPRESSION_SERVICE_BUILD_CONTEXT": "service"}
    answer, _ = shell(documented[3], env, instance_id=FLASK, copilot_compression_script_path=script)
    _, fields = solved(answer, model)
    assert fields["patch_evaluation"]["resolved"] is True
    assert fields["compression_script_path"] == str(script)
    assert model.exchanges[-1].body["messages"][-1]["content"] == "/app/miner/base_miner.py ['lo']"
    assert Path(fields["compression-service_log"]).read_text().count("[compressor.exec]") == 3
    call = list(read_calls(Path(fields["tmp_run_dir"])))[1]
    assert "1500" in call.request["messages"][-1]["content"]
    assert "base_miner" in call.sent["messages"][-1]["content"]


def test_copilot_on_a_cached_task_list(shell, documented, model, soma_tasks):
    assert shell(documented[4], tasks=soma_tasks)[0]["row_count"] == 1
    answer, _ = shell(documented[5], instance_id="acme__lamp-7")
    evaluation = solved(answer, model)[1]["patch_evaluation"]
    assert model.exchanges[-1].body["messages"][-1]["content"].startswith("/repo\n")
    assert evaluation["summary"]["fail_to_pass"]["success"] == 1
    assert (evaluation["resolved"], evaluation["missing_tests"]) == (False, ["t.py::gone"])
    assert evaluation["network"] == "none"
