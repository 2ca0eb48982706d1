import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import soma_bench_rows as rows
from soma_bench import Settings, UsageError
from soma_bench.files import Problems, Record
from soma_bench_rows import tasks_from_rows
from support.tasks import TRUTH, installed, soma_row, swebench_row

OFFICIAL = "swebench/sweb.eval.x86_64.acme_1776_lamp-7:latest"


def load(*rows, env=None, benchmark=None, **flags):
    problems = Problems()
    records = [Record(f"rows.jsonl:{line}", row) for line, row in enumerate(rows, 1)]
    settings = Settings(flags, env or {})
    tasks = tasks_from_rows(records, installed(), settings, problems, benchmark=benchmark)
    problems.raise_if_any()
    return tasks[0]


def test_the_prompt_holds_the_issue_but_no_hint_or_answer():
    task = load(swebench_row(extra=1), benchmark="SWE-bench/x")
    assert task.prompt.startswith("dim(0) raises in the café\n\nResolve the issue")
    assert "golden" not in task.prompt and "test_zero" not in task.prompt
    assert task.grading.data == swebench_row(extra=1)
    assert task.info == {"repo": "Acme/lamp", "base_commit": "9c1f0e2", "benchmark": "SWE-bench/x"}
    assert (task.repository, task.base_commit) == ("Acme/lamp", "9c1f0e2")


def test_with_no_issue_and_no_hints_the_prompt_names_the_instance():
    task = load(swebench_row(problem_statement="", hints_text=None))
    assert task.prompt == "Resolve the benchmark instance Acme__lamp-7.\n"


def test_a_prompt_can_always_be_an_argument():
    prompt = load(swebench_row(problem_statement="a\0b\ud83d")).prompt
    assert prompt.encode().startswith(b"a\\0b?")


@pytest.mark.parametrize(
    ("changes", "flags", "image"),
    [
        ({}, {}, OFFICIAL),
        ({"image": "mine/x"}, {"image_namespace": "other"}, "mine/x"),
        ({"image": "a", "image_name": "b", "docker_image": "c"}, {}, "c"),
        ({"image": OFFICIAL}, {"image_namespace": "r.test/m"}, "r.test/m" + OFFICIAL[8:]),
        ({}, {"image_namespace": ""}, "sweb.eval.x86_64.acme__lamp-7:latest"),
    ],
)
def test_image_rules(changes, flags, image):
    assert load(swebench_row(**changes), **flags).environment.image == image


@pytest.mark.parametrize(
    ("row", "graded_in"),
    [(swebench_row(), (OFFICIAL, "/testbed")), (soma_row(), ("acme/tasks:lamp.test", "/repo"))],
)
def test_overrides_move_the_agent_and_not_the_grader(row, graded_in):
    env = {"SOMA_COPILOT_SWE_SANDBOX_IMAGE": "mine", "SOMA_COPILOT_SWE_SANDBOX_REPO_PATH": "/src"}
    task = load(row, env=env)
    assert (task.environment.image, task.environment.workdir) == ("mine", "/src")
    assert (task.grading.environment.image, task.grading.environment.workdir) == graded_in


@pytest.mark.parametrize("written", [["t[a b]"], '["t[a b]"]', "['t[a b]']", "t[a b]"])
@pytest.mark.parametrize("name", ["FAIL_TO_PASS", "fail_to_pass"])
def test_a_test_list_reads_alike_in_every_form(name, written):
    row = swebench_row(FAIL_TO_PASS=None) | {name: written}
    assert load(row).grading.data["FAIL_TO_PASS"] == ["t[a b]"]


@pytest.mark.parametrize("changes", [{}, {"patch": "", "ground_truth": TRUTH}])
def test_edit_names_the_files_of_the_true_fix(changes):
    task = load(swebench_row(**changes), benchmark_type="swe_explorer_edit")
    assert "these files:\n- lamp.py\n\n" in task.prompt
    assert task.grading.grader == "swebench"


def test_edit_names_each_file_whose_lines_change_and_nothing_else():
    patch = (
        "diff --git a/old.py b/new.py\nrename from old.py\nrename to new.py\n"
        "--- a/old.py\n+++ b/new.py\n@@ -1 +1 @@\n--- a/comment.sql\n+++ b/comment.sql\n"
        '--- /dev/null\n+++ "b/caf\\303\\251.py"\n@@ -0,0 +1 @@\n+x\n'
        "--- a/my lamp.py\n+++ b/my lamp.py\n@@ -1 +1 @@\n-x\n+y\n"
        "diff --git a/run.sh b/run.sh\nold mode 100644\nnew mode 100755\n"
    )
    task = load(swebench_row(patch=patch), benchmark_type="swe_explorer_edit")
    assert "files:\n- old.py\n- new.py\n- café.py\n- my lamp.py\n\n" in task.prompt


def test_a_bad_flag_is_one_fault_however_many_rows_there_are():
    with pytest.raises(UsageError, match=r"^--repo-path is 'src'; use an absolute path.$"):
        load(swebench_row(1), swebench_row(2), repo_path="src")


def test_explore_asks_for_regions_and_keeps_the_truth_hidden():
    task = load(swebench_row(ground_truth=json.dumps(TRUTH)), benchmark_type="swe_explorer_explore")
    assert task.outputs == ("explore-result.json",)
    assert task.grading.data == swebench_row(ground_truth=TRUTH)
    assert "explore-result.json" in task.prompt and "lamp.py" not in task.prompt


def test_faults_are_reported_together_with_line_and_field():
    with pytest.raises(UsageError) as caught:
        load(
            swebench_row(),
            swebench_row(),
            {"repo": "a"},
            swebench_row(8, FAIL_TO_PASS='["a"', PASS_TO_PASS=[1], problem_statement=3),
            {"instance_id": "plain"},
            soma_row(9, images={"test": {"ref": "t", "workdir": "repo"}}),
        )
    assert str(caught.value).split("\n  ")[1:] == [
        "rows.jsonl:2: instance_id: duplicate 'Acme__lamp-7', first at rows.jsonl:1",
        "rows.jsonl:3: instance_id: missing or empty",
        "rows.jsonl:4: problem_statement: expected text, found a number",
        "rows.jsonl:4: FAIL_TO_PASS: starts like a list, but is not valid JSON",
        "rows.jsonl:4: PASS_TO_PASS[0]: expected text, found a number",
        "rows.jsonl:5: problem_statement: missing; it is the text that the agent is given",
        "rows.jsonl:5: image: missing; name the image that the agent works in",
        "rows.jsonl:6: images.env.ref: missing; name the image that the agent works in",
        "rows.jsonl:6: images.test.workdir: 'repo' is not an absolute path",
    ]


TYPES = (rows.SOLVE, rows.EDIT, rows.EXPLORE)
NAMES = st.sampled_from([*soma_row(), "ground_truth", "env", "test", "ref", "modified_core_files"])
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text("[]{}'\",a/ ", max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=4,
)


@given(st.dictionaries(NAMES, JSON, max_size=3), st.sampled_from(TYPES))
def test_any_row_is_either_a_task_or_a_problem(changes, kind):
    problems, row = Problems(), soma_row(ground_truth=TRUTH) | changes
    tasks = tasks_from_rows(
        [Record("x:1", row)], installed(), Settings({"benchmark_type": kind}), problems
    )
    assert bool(tasks) != bool(problems)
