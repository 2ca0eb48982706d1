"""`grade` and `validate`, on plain task folders and the local sandbox."""

import json
import shutil

import pytest

from soma_bench import UsageError
from soma_bench_grade._predictions import read_predictions
from support import rows
from support.patches import LAMP, LAMP_FIX, new_file, save_lines, save_predictions

ONE = {"instance_id": "lamp", "model_name_or_path": "m", "model_patch": LAMP_FIX}
TWO = ONE | {"instance_id": "fan", "model_patch": None}
KEYED = {"lamp": ONE, "fan": {"model_name_or_path": "m", "model_patch": "\n"}}
LINES = f"{json.dumps(ONE)}\r\n\r\n{json.dumps(TWO)}"


def make_task(folder, solution="sed -i 's/level - 1/max(level - 1, 0)/' lamp.py", expected=0):
    (folder / "repo").mkdir(parents=True)
    (folder / "repo/lamp.py").write_text(LAMP)
    check = ["python3", "-B", "-c", f"import lamp; assert lamp.dim(0) == {expected}"]
    (folder / "task.yaml").write_text(json.dumps({"instruction": "Fix it.", "checks": [check]}))
    (folder / "solution.sh").write_text(solution)


@pytest.fixture
def grade(cli, tmp_path):
    make_task(tmp_path / "tasks/lamp")
    make_task(tmp_path / "tasks/fan")

    def run(predictions, *flags, out="out"):
        local = ["--tasks=tasks", "--sandbox=local", "--output-dir", out]
        return cli("grade", "--predictions", predictions, *local, *flags)

    return run


def verdicts(folder):
    return {
        (row["instance_id"], row["arm"], row["repetition"]): row["metadata"][
            "patch_evaluation"
        ].get("resolved")
        for row in rows(folder)
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [LINES, json.dumps([ONE, TWO], indent=2), json.dumps(KEYED), json.dumps(KEYED, indent=2)],
    ids=["lines", "list", "keyed", "keyed and indented"],
)
def test_every_form_of_predictions_reads_alike(text, encoding, tmp_path):
    (tmp_path / "p").write_bytes(text.encode(encoding))
    found = [(p.task_id, p.arm.name, p.patch) for p in read_predictions(tmp_path / "p")]
    assert found == [("lamp", "m", LAMP_FIX.encode()), ("fan", "m", b"")]


def test_all_faults_of_a_file_are_named_with_their_lines(tmp_path):
    records = [ONE, {"model_patch": ""}, {"instance_id": "x"}, ONE | {"model_patch": 3}]
    with pytest.raises(
        UsageError, match=r"(?s)p:2: instance_id.*p:3: model_patch.*p:4: model_patch"
    ):
        read_predictions(save_lines(tmp_path / "p", records))


def test_a_null_prediction_is_never_replaced_by_the_gold_patch_beside_it(tmp_path):
    records = [TWO | {"patch": LAMP_FIX}, {"instance_id": 7, "patch": LAMP_FIX}]
    found = read_predictions(save_lines(tmp_path / "p", records))
    assert [(p.task_id, p.patch) for p in found] == [("fan", b""), ("7", LAMP_FIX.encode())]


def test_the_limit_counts_only_tasks_that_have_a_prediction(grade, tmp_path):
    assert grade(save_lines(tmp_path / "p.jsonl", [ONE]), "--limit", 1).returncode == 0
    assert verdicts(tmp_path / "out") == {("lamp", "m", 1): True}


def test_several_predictions_for_one_task_each_get_a_row(grade, tmp_path):
    bad = ONE | {"model_patch": new_file("notes", "x")}
    records = [ONE, bad, bad | {"model_name_or_path": "org/m"}, ONE | {"instance_id": "other"}]
    done = grade(save_lines(tmp_path / "p.jsonl", records))
    assert done.returncode == 0
    assert verdicts(tmp_path / "out") == {
        ("lamp", "m", 1): True,
        ("lamp", "m", 2): False,
        ("lamp", "org/m", 1): False,
    }
    assert "nor counted: fan" in done.stderr
    assert "not among the tasks: other" in done.stderr


def test_a_changed_patch_is_graded_again(grade, tmp_path):
    for patch, resolved in ((LAMP_FIX, True), (new_file("notes", "x"), False)):
        assert grade(save_predictions(tmp_path / "p.jsonl", "lamp", {"m": patch})).returncode == 0
        assert verdicts(tmp_path / "out") == {("lamp", "m", 1): resolved}


@pytest.mark.full
def test_gold_and_then_that_runs_patches_are_graded(grade, tmp_path):
    assert grade("gold", out="first").returncode == 0
    expected = {("lamp", "gold", 1): True, ("fan", "gold", 1): True}
    assert verdicts(tmp_path / "first") == expected
    shutil.move(tmp_path / "first", tmp_path / "moved")
    assert grade("moved").returncode == 0
    assert verdicts(tmp_path / "out") == expected
    assert "would overwrite" in grade("moved/output.jsonl", out="moved").stderr
    next((tmp_path / "moved").rglob("agent.patch")).write_text("cut short")
    assert "no longer the patch" in grade("moved", out="third").stderr


@pytest.mark.parametrize(
    ("file", "flags", "message"),
    [("absent.jsonl", [], "There is no"), ("p.jsonl", ["--instance-id=fan"], "no patch for fan")],
)
def test_nothing_to_grade_is_a_usage_error(file, flags, message, grade, tmp_path):
    save_lines(tmp_path / "p.jsonl", [ONE])
    done = grade(file, *flags)
    assert (done.returncode, message in done.stderr) == (2, True)
    assert not (tmp_path / "out").exists()


def test_validate_lists_the_tasks_that_can_be_used(cli, tmp_path):
    make_task(tmp_path / "tasks/good")
    make_task(tmp_path / "tasks/unsolved", solution="touch notes")
    make_task(tmp_path / "tasks/trivial", solution="touch notes", expected=-1)
    done = cli("validate", "--tasks=tasks", "--sandbox=local")
    assert done.returncode == 1
    lines = {line.split()[0]: line for line in done.stdout.splitlines()}
    assert "does not resolve" in lines["unsolved"]
    assert "resolved with no change" in lines["trivial"]
    again = cli("validate", "--tasks=tasks", "--sandbox=local", "--select", done.stdout.split()[-1])
    assert (again.returncode, "1 of 1 tasks are valid" in again.stdout) == (0, True)


def test_the_output_of_openhands_is_graded(grade, tmp_path):
    run = {"metadata": {"llm_config": {"model": "acme/big"}}, "history": [], "error": None}
    run["instance"] = {"patch": LAMP_FIX}  # the data set's row, with its gold patch
    lines = [
        run | {"instance_id": "lamp", "test_result": {"git_patch": LAMP_FIX}},
        run | {"instance_id": "fan", "test_result": {}, "error": "The runtime died."},
        {"instance_id": "fan", "git_patch": LAMP_FIX, "test_result": {}, "metadata": None},
    ]
    assert grade(save_lines(tmp_path / "output.jsonl", lines)).returncode == 0
    assert verdicts(tmp_path / "out") == {
        ("lamp", "acme/big", 1): True,
        ("fan", "acme/big", 1): False,
        ("fan", "predictions", 1): True,
    }


def test_a_prediction_outside_the_sample_is_not_called_unknown(grade, tmp_path):
    done = grade(save_lines(tmp_path / "p.jsonl", [ONE, TWO]), "--sample=1", "--dry-run")
    assert (done.returncode, "not among the tasks" in done.stderr) == (0, False)


def test_grading_gold_refuses_or_skips_a_task_without_a_solution(grade, tmp_path):
    (tmp_path / "tasks/fan/solution.sh").unlink()
    assert "fan: it has no gold patch" in grade("gold", "--dry-run").stderr
    assert grade("gold", "--dry-run", "--skip-unsupported").returncode == 0
