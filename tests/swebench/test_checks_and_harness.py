import json
import sys
import threading

import pytest

import soma_bench
from soma_bench import Arm, Attempt, Context, Registry, Settings, Stop, Submission, UsageError
from soma_bench_swebench import _package
from support import eventually
from support.patches import save_lines

CLASSIC = {
    "instance_id": "Acme__lamp-7",
    "repo": "acme/lamp",
    "problem_statement": "x\u2028y",
    "FAIL_TO_PASS": '["t"]',
    "PASS_TO_PASS": "[]",
    "install_config": {"test_cmd": "pytest -rA"},
}
V5 = {"image": "x", "eval_script": "x", "log_parser": "parse_log_pytest"}
V5 |= {"eval_type": "pass_and_fail"}
# The command line and files of the harness before version 5. The patch's text picks the outcome.
FORK = """
import argparse, json, os, pathlib, time
parser = argparse.ArgumentParser()
for flag in "dataset_name split predictions_path instance_ids max_workers cache_level".split():
    parser.add_argument("--" + flag, required=True)
for flag in "run_id timeout namespace report_dir".split():
    parser.add_argument("--" + flag, required=True)
args = parser.parse_args()
[row] = map(json.loads, pathlib.Path(args.dataset_name).read_text().splitlines())
given = json.loads(pathlib.Path(args.predictions_path).read_text())
logs = pathlib.Path("logs/run_evaluation", args.run_id, given["model_name_or_path"])
logs /= args.instance_ids
logs.mkdir(parents=True)
(logs / "run_instance.log").write_text(given["model_patch"])
if given["model_patch"] == "hang":
    try:
        pathlib.Path("container").touch()
        time.sleep(60)
    finally:
        time.sleep(0.2)
        pathlib.Path("container").rename("removed")
if given["model_patch"] == "good":
    tests = {"FAIL_TO_PASS": {"success": row["FAIL_TO_PASS"], "failure": []}}
    seen = vars(args) | row["install_config"] | {"key": os.environ.get("LLM_API_KEY")}
    report = {"resolved": True, "patch_successfully_applied": True, "tests_status": tests}
    report["seen"] = seen
    (logs / "report.json").write_text(json.dumps({args.instance_ids: report}))
"""


@pytest.fixture(scope="module")
def registry():
    return Registry.discover()


@pytest.fixture
def task_of(registry, tmp_path):
    def load(row):
        file = save_lines(tmp_path / "rows.jsonl", [row])
        return soma_bench.load_tasks(registry, Settings({"tasks": file}))[0]

    return load


@pytest.fixture
def by_harness(registry, task_of, tmp_path):
    def grade(row, patch, env, stop=None):
        task, settings, grader = (
            task_of(row),
            Settings({}, env),
            registry.graders["swebench_harness"],
        )
        grader.check(task, settings)
        context = Context(
            registry=registry,
            settings=settings,
            run_id="x",
            folder=tmp_path,
            notify=print,
            stop=stop or Stop(),
        )
        submission = Submission(
            attempt=Attempt(task, Arm("a", "a")),
            patch=patch.encode(),
            outputs={},
            failure=None,
            sandbox=None,
            new_sandbox=None,
            folder=tmp_path / "patch-eval",
            timeout=600,
            context=context,
        )
        return grader.grade(submission)

    return grade


@pytest.fixture
def fork(tmp_path):
    (tmp_path / "fork/swebench/harness").mkdir(parents=True)
    (tmp_path / "fork/swebench/__init__.py").touch()
    (tmp_path / "fork/swebench/harness/run_evaluation.py").write_text(FORK)
    return {
        "SOMA_SWEREBENCH_HARNESS_ROOT": str(tmp_path / "fork"),
        "SOMA_SWEREBENCH_HARNESS_PYTHON": sys.executable,
        "SOMA_SWEREBENCH_CACHE_LEVEL": "env",
    }


def test_a_row_of_no_known_kind_is_told_what_it_lacks_and_not_to_run_ungraded(
    registry, task_of, monkeypatch
):
    monkeypatch.delattr(_package, "parsers")
    with pytest.raises(UsageError, match=r"eval_script, log_parser, eval_type.*--benchmark") as no:
        registry.graders["swebench"].check(task_of(CLASSIC | {"install_config": None}), Settings())
    assert "--no-grade" not in str(no.value)


@pytest.mark.parametrize(
    ("changes", "flags", "message"),
    [
        ({"FAIL_TO_PASS": []}, {}, "names no test"),
        ({"log_parser": "mine"}, {}, "no log_parser 'mine'"),
        ({"image_assets": json.dumps({"patch": [{"path": "a.png"}]})}, {}, "image_assets"),
        ({}, {"sandbox": "local"}, "--sandbox docker"),
    ],
)
def test_a_row_that_could_never_be_graded_is_refused(changes, flags, message, registry, task_of):
    with pytest.raises(UsageError, match=message) as refused:
        registry.graders["swebench"].check(task_of(CLASSIC | V5 | changes), Settings(flags))
    # The runner adds the name, and groups the tasks whose message is the same.
    assert CLASSIC["instance_id"] not in str(refused.value)


@pytest.mark.parametrize(
    ("changes", "is_refreshed"),
    [
        ({"eval_script": "git config a b\ngit status\ngit apply --index -"}, True),
        ({"eval_script": "git apply --index -\ngit status"}, False),
        ({"install_config": None}, True),
        ({"install_config": {"test_cmd": "pytest"}}, False),
    ],
)
def test_the_index_is_refreshed_early_only_if_the_script_would_begin_with_that(
    changes, is_refreshed, registry, task_of
):
    command = registry.graders["swebench"].warm_up_command(task_of(CLASSIC | changes))
    assert bool(command) == is_refreshed


def test_a_fork_is_run_with_its_flags_and_without_our_key(by_harness, fork, monkeypatch):
    monkeypatch.setenv("LLM_API_KEY", "secret")
    found = by_harness(CLASSIC, "good", fork)
    seen = found.details["report"]["seen"]
    assert found.resolved
    assert found.details["summary"]["fail_to_pass"]["successful_tests"] == ["t"]
    assert (seen["cache_level"], seen["namespace"], seen["timeout"]) == ("env", "", "600")
    assert seen["run_id"].startswith("soma-openclaw-acme__lamp-7")
    assert seen["test_cmd"].startswith("PYTHONPATH=/testbed")
    assert seen["key"] is None


@pytest.mark.parametrize(
    ("patch", "status", "resolved"),
    [
        (">>>>> Patch Apply Failed", "completed", False),
        ("Test timed out after 600 seconds.", "completed", False),
        ("no such image", "error", None),
        ("", "skipped-empty-patch", False),
    ],
)
def test_no_report_is_never_an_earlier_report(patch, status, resolved, by_harness, fork):
    assert by_harness(CLASSIC, "good", fork).resolved
    found = by_harness(CLASSIC, patch, fork)
    assert (found.status, found.resolved) == (status, resolved)


def test_an_interrupted_harness_gets_to_remove_its_container(by_harness, fork, tmp_path):
    stop, folder = Stop(), tmp_path / "patch-eval/harness"

    def interrupt():
        eventually((folder / "container").exists)
        stop.set()

    threading.Thread(target=interrupt).start()
    found = by_harness(CLASSIC, "hang", fork, stop)
    assert found.status == "error"
    assert (folder / "removed").exists()
    assert "KeyboardInterrupt" in (folder / "stderr.log").read_text()


@pytest.mark.parametrize("variable", ["ROOT", "PYTHON"])
def test_a_wrong_harness_is_named_before_any_work(variable, by_harness, tmp_path):
    name = f"SOMA_SWEREBENCH_HARNESS_{variable}"
    with pytest.raises(UsageError, match=name):
        by_harness(CLASSIC, "good", {name: str(tmp_path / "absent")})
