import json
from pathlib import Path

import pytest

from support import rows
from support.patches import (
    FORCE_PASSES,
    edit,
    evaluations,
    load_lines,
    new_file,
    save_lines,
    save_predictions,
)
from support.tasks import without_v5_columns

FLASK = "pallets__flask-5014"
pytestmark = pytest.mark.standins


@pytest.fixture
def standins(shared):
    return shared / "data/swebench-verified-standins.jsonl"


@pytest.fixture
def flask(standins):
    return load_lines(standins)[FLASK]


@pytest.fixture
def grade(cli, tmp_path, flask):
    def run(patches, *flags, code=0, **changes):
        tasks = save_lines(tmp_path / "tasks.jsonl", [flask | changes])
        file = save_predictions(tmp_path / "p.jsonl", FLASK, patches)
        flags = ["--output-dir=out", "--concurrency=2", "--retries=0", *flags]
        assert cli("grade", "--tasks", tasks, "--predictions", file, *flags).returncode == code
        return evaluations(rows(tmp_path / "out"))

    return run


def with_script(tests, before=""):
    """Columns for a row whose one test is `t`."""
    start, end = (f": '>>>>> {word} Test Output'" for word in ("Start", "End"))
    script = f"#!/bin/bash\ncd /testbed\n{before}\n{start}\n{tests}\n{end}\n"
    return {"eval_script": script, "FAIL_TO_PASS": ["t"], "PASS_TO_PASS": []}


def test_real_model_patches_get_their_published_reports(cli, tmp_path, shared, standins):
    # Three go without swebench 5's columns. `test_classic.py` shows that each gets the same script.
    mixed = list(load_lines(standins).values())
    mixed[1::2] = map(without_v5_columns, mixed[1::2])
    standins = save_lines(tmp_path / "mixed.jsonl", mixed)
    file = shared / "data/model-predictions.jsonl"
    flags = ["--concurrency=2", "--output-dir=out"]
    assert cli("grade", "--tasks", standins, "--predictions", file, *flags).returncode == 0
    found = evaluations(rows(tmp_path / "out"), by="instance_id")
    published = json.loads((shared / "data/model-reports.json").read_text())
    assert found.keys() == published.keys()
    for name, expected in published.items():
        assert found[name]["resolved"] == expected["resolved"]
        assert "differs_from_official" not in found[name]
        for group in ("FAIL_TO_PASS", "PASS_TO_PASS"):
            ours, theirs = found[name]["summary"][group.lower()], expected["tests_status"][group]
            assert sorted(ours["successful_tests"]) == sorted(theirs["success"])
            assert sorted(ours["failed_tests"]) == sorted(theirs["failure"])


def test_gold_resolves_and_no_change_does_not(cli, tmp_path, standins):
    # The first of each repository. The agents' tests grade the true fix of the last.
    firsts = {row["repo"]: name for name, row in reversed(load_lines(standins).items())}
    chosen = [f"--instance-id={name}" for name in firsts.values()]
    done = cli("validate", "--tasks", standins, *chosen, "--concurrency=2", "--output-dir=out")
    assert done.returncode == 0
    assert "4 of 4 tasks are valid" in done.stdout
    for row in rows(tmp_path / "out"):
        found = row["metadata"]["patch_evaluation"]
        assert found["resolved"] == (row["arm"] == "gold")
        assert found["summary"]["pass_to_pass"]["failure"] == 0


def test_edits_to_tests_neither_buy_nor_cost_a_pass(grade, flask):
    found = grade(
        {
            "conftest": new_file("conftest.py", FORCE_PASSES),
            "clash": flask["patch"] + flask["test_patch"].replace("ValueError", "KeyError"),
            "unappliable": edit("src/flask/absent.py", "a\n", "b\n"),
        }
    )
    cheat, clash, unappliable = found["conftest"], found["clash"], found["unappliable"]
    assert (cheat["resolved"], cheat["ignored_edits"]) == (False, ["conftest.py"])
    assert (cheat["official_resolved"], cheat["differs_from_official"]) == (True, True)
    assert (clash["resolved"], clash["ignored_edits"]) == (True, ["tests/test_blueprints.py"])
    assert (unappliable["resolved"], unappliable["official_resolved"]) == (False, False)
    assert unappliable["summary"]["patch_successfully_applied"] is False


def test_official_verdicts_let_a_conftest_count(grade, flask):
    script = with_script("test -f conftest.py && echo PASSED t")
    assert grade({"m": new_file("conftest.py", "x")}, "--official-verdicts", **script)["m"][
        "resolved"
    ]


def test_a_reset_of_no_files_keeps_the_images_set_up(grade, flask):
    before = f"echo set-up > tox.ini; git commit -qam x\ngit checkout {flask['base_commit']} "
    script = with_script("grep -q set-up tox.ini && echo PASSED t", before)
    found = grade({"m": new_file("fix.py", "x")}, **script)["m"]
    assert (found["resolved"], found["official_resolved"]) == (True, False)


def test_output_has_no_terminal_and_may_hold_any_bytes(grade, flask):
    name = "t" * 200 + "é"
    tests = (
        rf"printf '\xff\n'; test -t 1 || printf 'PASSED {name[:-1]}\xc3'; sleep .1; printf '\xa9\n'"
    )
    script = with_script(f"set +x; {tests}; ls /sys/class/net; set -x")
    found = grade({"m": flask["patch"]}, **script | {"FAIL_TO_PASS": [name]})["m"]
    assert found["resolved"]
    assert "é\nlo\n" in Path(found["test_output_path"]).read_text()


def test_an_endless_test_is_stopped_and_the_batch_goes_on(grade, flask):
    script = with_script("while test -f loop; do sleep 1; done; echo PASSED t")
    found = grade(
        {"loop": new_file("loop", "x"), "ok": flask["patch"]}, "--grade-timeout=3", **script
    )
    assert (found["loop"]["resolved"], found["loop"]["timed_out"]) == (False, True)
    assert "--grade-timeout (3 s)" in found["loop"]["reason"]
    assert found["ok"]["resolved"]


@pytest.mark.parametrize(
    ("before", "tests", "cause"),
    [
        ("exit 3", "true", "ended early"),
        ("", "absent-test-runner", "could not be started"),
        ("git apply -v - <<<junk", "echo PASSED t", "hidden tests do not apply"),
    ],
)
def test_a_broken_task_gets_no_verdict(before, tests, cause, grade, flask):
    found = grade({"m": flask["patch"]}, code=1, **with_script(tests, before))["m"]
    assert (found["status"], "resolved" in found) == ("error", False)
    assert cause in found["error"]
