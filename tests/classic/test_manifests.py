import json
import sys
from pathlib import Path

import pytest

from soma_bench import Settings, UsageError, load_tasks
from soma_bench_classic._grading import ready_to_grade
from soma_bench_rows import store_cached
from support import rows
from support.tasks import installed, jsonl, soma_row, swebench_row

MODEL = {"LLM_MODEL": "m", "LLM_BASE_URL": "http://127.0.0.1:9/v1", "LLM_API_KEY": "sk-secret-key"}
FLASK_IMAGE = "swebench/sweb.eval.x86_64.pallets_1776_flask-5014:latest"
TRUTH = {"read_core_regions": [{"path": "lamp.py", "start": 1, "end": 2}]}
FORK = """
import argparse, json, pathlib
parser = argparse.ArgumentParser()
for flag in "dataset_name split predictions_path instance_ids max_workers cache_level run_id timeout namespace report_dir".split():
    parser.add_argument("--" + flag)
args = parser.parse_args()
model = json.loads(pathlib.Path(args.predictions_path).read_text())["model_name_or_path"]
logs = pathlib.Path("logs/run_evaluation", args.run_id, model.replace("/", "__"), args.instance_ids)
logs.mkdir(parents=True)
report = {"resolved": True, "patch_successfully_applied": True, "seen": vars(args)}
(logs / "report.json").write_text(json.dumps({args.instance_ids: report}))
"""  # noqa: E501


def tasks_in(path, **values):
    return load_tasks(installed(), Settings({"tasks": path, **values}))


@pytest.mark.parametrize(
    ("row", "kind"),
    [
        (swebench_row(eval_script="pytest", install_config={"python": "3.9"}), "swebench_verified"),
        (soma_row(), "swebench_verified"),
        (swebench_row(), "swe_explorer_edit"),
        (swebench_row(ground_truth=TRUTH), "swe_explorer_explore"),
    ],
)
def test_a_manifest_gives_back_the_task_that_it_was_made_from(tmp_path, row, kind):
    source = jsonl(tmp_path / "rows.jsonl", row)
    flags = {"tasks": source, "benchmark_type": kind, "output_file": tmp_path / "m"}
    installed().commands["benchmark-make-manifest"].run(installed(), Settings(flags))
    (direct,) = tasks_in(source, benchmark_type=kind)
    source.unlink()  # the manifest must hold the row itself
    (back,) = tasks_in(tmp_path / "m")
    for part in ("benchmark_id", "prompt", "environment", "gold_patch", "outputs"):
        assert getattr(back, part) == getattr(direct, part)
    assert back.grading.grader == direct.grading.grader
    assert back.grading.environment == direct.grading.environment
    for name in direct.grading.data.keys() - {"problem_statement", "hints_text"}:
        assert back.grading.data[name] == direct.grading.data[name]


def test_a_row_from_before_the_switch_is_read_as_it_is(manifest):
    row = {
        "user_prompt": "dim(0) raises",
        "resume_prompt": "Go on from the test.",
        "stage_boundary": "test",
        "expected_next_action": "Write the fix.",
        "fail_to_pass": "t.py::one",
        "pass_to_pass": '["t.py::two"]',
        "unknown": 1,
        "hidden_eval": {"docker_image": "acme/lamp:7", "hints_text": "secret", "patch": "secret"},
    }
    (task,) = tasks_in(manifest(row))
    assert task.benchmark_id == "Acme__lamp-7:test->unknown-resume"
    assert task.prompt.startswith("dim(0) raises\n\nGo on from the test.\n\nWrite the fix.")
    assert "secret" not in task.prompt
    assert task.environment.image == "acme/lamp:7"
    assert task.grading.data["FAIL_TO_PASS"] == ["t.py::one"]
    assert task.grading.data["PASS_TO_PASS"] == ["t.py::two"]


def test_every_fault_of_a_manifest_is_named_with_its_line(manifest):
    faulty = manifest(
        {}, {}, {"instance_id": "b", "repo": ""}, {"instance_id": "c", "hidden_eval": 1}
    )
    with pytest.raises(
        UsageError, match=r"(?s):2: benchmark_id: dup.*:3: repo: miss.*:4: hidden_eval"
    ):
        tasks_in(faulty)


def test_a_row_without_a_prompt_is_given_to_no_agent(manifest):
    unsaid = {"instance_id": "b__c-1", "user_prompt": None, "expected_next_action": "Go on."}
    rows = {"user_prompt": "Fix it."}, unsaid
    told, blank = tasks_in(manifest(*rows))
    assert told.refusal is None and ":2: user_prompt: empty" in blank.refusal


def test_a_rows_misspelt_benchmark_type_is_named_with_its_line(manifest):
    with pytest.raises(UsageError, match=r":1: metadata.benchmark_type is 'edit'; use one of: swe"):
        tasks_in(manifest({"metadata": {"benchmark_type": "edit"}}))


def test_a_row_cannot_point_at_a_manifest(manifest, tmp_path):
    loop = {"hidden_eval": {"task_source": {"tasks": str(tmp_path / "manifest.jsonl")}}}
    with pytest.raises(UsageError, match="not a source of tasks"):
        tasks_in(manifest(loop))


def test_an_older_row_is_graded_with_its_datasets_test_script(manifest, tmp_path):
    settings = Settings({"grade": True}, {"SOMA_BENCHMARK_CACHE_DIR": str(tmp_path)})
    store_cached("lamps", [swebench_row(eval_script="pytest")], settings, source="test")
    old = tasks_in(manifest({"fail_to_pass": ["mine"], "hidden_eval": {"benchmark": "lamps"}}))
    (task,) = ready_to_grade(old, installed(), settings)
    assert (task.grading.data["eval_script"], task.grading.data["FAIL_TO_PASS"]) == (
        "pytest",
        ["mine"],
    )


def test_without_execute_only_the_plans_are_written(cli, manifest, tmp_path):
    entries = [{"benchmark_id": "café"}, {"benchmark_id": "two"}, {"instance_id": "x"}]
    (tmp_path / "ids.txt").write_bytes("Acme__lamp-7\r\nabsent\r\n".encode("utf-16"))
    flags = ["--dataset", manifest(*entries), "--select", "ids.txt", "--runtime-backend", "copilot"]
    ascii_only = {"PYTHONIOENCODING": "ascii"}  # what is printed must still be JSON
    dry = cli("benchmark-run-infer", *flags, "--dry-run", env=MODEL | ascii_only)
    assert "'absent'" in dry.stderr and MODEL["LLM_API_KEY"] not in dry.stdout
    assert not (tmp_path / "outputs").exists()

    assert cli("benchmark-run-infer", *flags, env=MODEL).json()["status"] == "scaffolded"
    out = tmp_path / "outputs/soma-bench-local"
    plan = json.loads((out / "run-plan.json").read_text())
    assert plan == dry.json() | {"execution_mode": "scaffold-only"}
    assert (plan["llm"]["model"], plan["instance_count"], rows(out)) == ("m", 2, [])


def test_solve_without_execute_writes_the_manifest_and_the_image_plan(cli, tmp_path):
    jsonl(tmp_path / "rows.jsonl", swebench_row())
    task = ["--benchmark", "rows.jsonl", "--instance-id", "Acme__lamp-7"]
    env = MODEL | {"SOMA_BENCHMARK_OUTPUT_DIR": "o"}
    outputs = cli("benchmark-solve", "--agent-name", "copilot", *task, env=env).json()["outputs"]
    assert (
        Path(outputs["manifest"]) == tmp_path / "o/rows.jsonl/Acme__lamp-7/benchmark-manifest.jsonl"
    )
    assert [task.instance_id for task in tasks_in(outputs["manifest"])] == ["Acme__lamp-7"]
    (image,) = json.loads(Path(outputs["image_plan"]).read_text())["planned_images"]
    assert image["agent_image"] == "local/copilot-cli:latest:acme_1776_lamp-7-container"
    assert image["benchmark_ids"] == ["Acme__lamp-7"]


@pytest.mark.parametrize(
    ("args", "env", "message"),
    [
        (["--dry-run", "--execute"], MODEL, "not both"),
        ([], {}, "needs a model"),
        (["--workspace", "remote"], MODEL, "docker"),
        (["--runtime-backend", "nobody"], MODEL, "Unknown backend"),
    ],
)
def test_bad_usage_exits_2_and_writes_nothing(cli, manifest, tmp_path, args, env, message):
    done = cli("benchmark-run-infer", "--dataset", manifest({}), *args, env=env)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert not (tmp_path / "outputs").exists()


def test_an_input_is_never_overwritten(cli, tmp_path):
    jsonl(source := tmp_path / "rows.jsonl", swebench_row())
    before = source.read_bytes()
    assert (
        cli("benchmark-make-manifest", "--tasks", source, "--output-file", source).returncode == 2
    )
    assert cli("benchmark-eval", source, "--output-file", source).returncode == 2
    assert source.read_bytes() == before


@pytest.mark.standins
def test_a_forks_own_harness_grades(cli, shared, tmp_path):
    (tmp_path / "fork/swebench/harness").mkdir(parents=True)
    (tmp_path / "fork/swebench/__init__.py").touch()
    (tmp_path / "fork/swebench/harness/run_evaluation.py").write_text(FORK)
    task = ["--benchmark", shared / "data/swebench-verified-standins.jsonl"]
    task += ["--instance-id", "pallets__flask-5014", "--output-dir", "out", "--execute"]
    harness = ["--swerebench-harness-root", "fork", "--swerebench-harness-python", sys.executable]
    harness += ["--swerebench-timeout", 77, "--swerebench-cache-level", "env"]
    cli("benchmark-solve", "--agent-name", "gold", *task, "--swerebench-eval", *harness)
    evaluation = rows(tmp_path / "out")[0]["metadata"]["patch_evaluation"]
    assert evaluation["resolved"] is True
    assert '"timeout": "77"' in json.dumps(evaluation)
    assert evaluation["cache_level"] == "env"


@pytest.mark.standins
def test_regions_lie_where_the_network_looks_for_them(cli, tmp_path):
    jsonl(tmp_path / "rows.jsonl", swebench_row(ground_truth=TRUTH, docker_image=FLASK_IMAGE))
    task = ["--benchmark", "rows.jsonl", "--instance-id", "Acme__lamp-7", "--output-dir", "out"]
    kind = ["--benchmark-type", "swe_explorer_explore"]
    cli("benchmark-solve", "--agent-name", "gold", *task, *kind, "--execute")
    folder = Path(rows(tmp_path / "out")[0]["metadata"]["tmp_run_dir"])
    regions = (folder / "patch-eval/workspace-snapshot/explore-result.json").read_text()
    assert json.loads(regions) == TRUTH["read_core_regions"]
