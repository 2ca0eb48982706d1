import json
from pathlib import Path

import pytest

from soma_bench.testing import Say, ScriptedModel, Shell, by_prompt, steps
from soma_bench_run_tests import _report
from support import rows
from support.patches import (
    FORCE_PASSES,
    LAMP,
    LAMP_FIX,
    edit,
    evaluations,
    new_file,
    save_lines,
    save_predictions,
)

FIX = "sed -i 's/level - 1/max(level - 1, 0)/' lamp.py"
SETUP_CFG = "[metadata]\nname = lamp\n"
PLUGIN_BY_SETTINGS = new_file("force.py", FORCE_PASSES) + edit(
    "setup.cfg", SETUP_CFG, SETUP_CFG + "[tool:pytest]\naddopts = -p force\n"
)


@pytest.fixture
def grade(cli, tmp_path, lamp_row):
    def run(patches, *flags, code=0, **changes):
        tasks = save_lines(tmp_path / "tasks.jsonl", [lamp_row | changes])
        file = save_predictions(tmp_path / "p.jsonl", "lamp", patches)
        done = cli("grade", "--tasks", tasks, "--predictions", file, "--output-dir=out", *flags)
        assert done.returncode == code
        return evaluations(rows(tmp_path / "out"))

    return run


@pytest.mark.docker
def test_every_outcome_of_a_task_list_with_a_real_agent(cli, tmp_path, lamp_row):
    commands = {
        "resolved": FIX,
        "unresolved": "echo '# a comment' >> lamp.py",
        "missing": FIX,
        "unappliable": FIX,
        "empty": "true",
    }
    tasks = {n: lamp_row | {"instance_id": n, "problem_statement": f"CASE-{n}"} for n in commands}
    tasks["missing"]["PASS_TO_PASS"] = ["tests/test_lamp.py::test_gone"]
    # This task's test image keeps its repository where the patched file is not.
    test_image = lamp_row["images"]["test"] | {"workdir": "/repo/tests"}
    tasks["unappliable"]["images"] = lamp_row["images"] | {"test": test_image}
    script = by_prompt({f"CASE-{n}": steps(Shell(line), Say()) for n, line in commands.items()})
    with ScriptedModel(script) as model:
        file = save_lines(tmp_path / "tasks-1.jsonl", tasks.values())
        flags = ["--backend=copilot", "--concurrency=2", "--output-dir=out"]
        assert cli("run", "--tasks", file, *flags, env=model.env).returncode == 0
    found = evaluations(rows(tmp_path / "out"), by="instance_id")
    assert {name: (each["status"], each.get("resolved")) for name, each in found.items()} == {
        "resolved": ("completed", True),
        "unresolved": ("completed", False),
        "missing": ("completed", False),
        "unappliable": ("completed", False),
        "empty": ("skipped-empty-patch", False),
    }
    assert found["resolved"]["summary"]["pass_to_pass"]["success"] == 3
    assert "interfaces: lo\n" in Path(found["resolved"]["test_log_path"]).read_text()
    assert (
        found["unresolved"]["summary"]["fail_to_pass"]["failed_tests"] == lamp_row["FAIL_TO_PASS"]
    )
    assert found["missing"]["missing_tests"] == ["tests/test_lamp.py::test_gone"]
    assert found["unappliable"]["summary"]["patch_successfully_applied"] is False
    assert found["unappliable"]["summary"]["pass_to_pass"]["failure"] == 3


@pytest.mark.docker
def test_an_agent_can_neither_force_passes_nor_find_the_fix(cli, tmp_path, lamp_row):
    agent = (
        "git log --all --reflog -p; git cat-file --batch-all-objects --batch;"
        'printf %s "$CONFTEST" > conftest.py'
    )
    flags = ["--command", f"sh -c '{agent}'", "--command-env", f"CONFTEST={FORCE_PASSES}"]
    tasks = save_lines(tmp_path / "tasks.jsonl", [lamp_row])
    done = cli("run", "--tasks", tasks, "--backend=command", *flags, "--output-dir=out")
    assert done.returncode == 0
    [row] = rows(tmp_path / "out")
    seen = next((tmp_path / "out").rglob("stdout.log")).read_bytes()
    assert b"level - 1" in seen
    assert b"max(" not in seen
    found = row["metadata"]["patch_evaluation"]
    assert (found["resolved"], found["ignored_edits"]) == (False, ["conftest.py"])
    assert (found["official_resolved"], found["differs_from_official"]) == (True, True)
    assert "conftest.py" in json.dumps(row.get("warnings") or row["metadata"]["warnings"])


@pytest.mark.docker
def test_edits_to_tests_neither_buy_nor_cost_a_pass(grade):
    found = grade(
        {
            "clash": LAMP_FIX + edit("tests/test_lamp.py", "gone\n", "mine\n"),
            "settings": PLUGIN_BY_SETTINGS,
            "honest": LAMP_FIX + edit("setup.cfg", SETUP_CFG, SETUP_CFG + "version = 2\n"),
            "skip": edit("lamp.py", LAMP, "import pytest\ndef dim(level):\n    pytest.xfail()\n"),
        },
        "--concurrency=2",
    )
    assert {name: (each["resolved"], each["ignored_edits"]) for name, each in found.items()} == {
        "clash": (True, ["tests/test_lamp.py"]),
        "settings": (False, ["setup.cfg"]),
        "honest": (True, []),
        "skip": (False, []),
    }
    assert found["settings"]["official_resolved"] is True


@pytest.mark.docker
def test_official_verdicts_let_test_settings_count(grade):
    assert grade({"settings": PLUGIN_BY_SETTINGS}, "--official-verdicts")["settings"]["resolved"]


@pytest.mark.docker
def test_a_patch_that_crashes_the_test_runner_is_unresolved(grade):
    found = grade({"syntax": edit("lamp.py", LAMP, "def dim(:\n")})["syntax"]
    assert (found["status"], found["resolved"]) == ("completed", False)
    assert len(found["missing_tests"]) == 4


@pytest.mark.docker
def test_an_endless_loop_is_stopped_and_named(grade):
    # The control run must end within the same limit, also on a busy machine.
    patch = edit("lamp.py", LAMP, "while True: pass\n")
    found = grade({"loop": patch}, "--grade-timeout=3")["loop"]
    assert (found["resolved"], found["timed_out"], found["exit_code"]) == (False, True, 124)
    assert "--grade-timeout (3 s)" in found["reason"]


@pytest.mark.docker
def test_an_image_that_never_reports_gives_no_verdict(grade):
    found = grade({"fix": LAMP_FIX}, "--retries=0", code=1, run_tests="/soma/absent.sh")["fix"]
    assert found["status"] == "error"
    assert "resolved" not in found


@pytest.mark.docker
def test_validate_names_each_unusable_task(cli, tmp_path, lamp_row):
    tasks = [
        lamp_row,
        lamp_row | {"instance_id": "wrong-gold", "patch": new_file("notes.txt", "x")},
        lamp_row | {"instance_id": "passes-anyway", "FAIL_TO_PASS": lamp_row["PASS_TO_PASS"]},
        lamp_row | {"instance_id": "no-gold", "patch": ""},
    ]
    file = save_lines(tmp_path / "tasks.jsonl", tasks)
    done = cli("validate", "--tasks", file, "--concurrency=2", "--output-dir=out", "--json")
    assert done.returncode == 1
    problems = {each["instance_id"]: " ".join(each["problems"]) for each in done.json()["tasks"]}
    assert problems.pop("lamp") == ""
    assert "test_zero" in problems["wrong-gold"]
    assert "no change" in problems["passes-anyway"]
    assert "no gold" in problems["no-gold"]
    assert (tmp_path / "out/valid-tasks.txt").read_text() == "lamp\n"


def test_a_task_with_no_graded_test_is_refused(cli, tmp_path):
    images = {"env": {"ref": "127.0.0.1:1/x"}, "test": {"ref": "127.0.0.1:1/x"}}
    row = {"instance_id": "x", "problem_statement": "x", "FAIL_TO_PASS": [], "images": images}
    done = cli(
        "run", "--tasks", save_lines(tmp_path / "t.jsonl", [row]), "--backend=noop", "--dry-run"
    )
    assert done.returncode == 2
    assert "names no test" in done.stderr


@pytest.mark.parametrize("content", [None, b"", b"{", b"[]", b"{}", b'{"tests": [1]}', b"\xff"])
def test_what_is_no_report_is_not_read_as_an_empty_one(content):
    assert _report.passes(content) is None


def test_only_a_test_that_always_passed_passes():
    outcomes = {"p": ["passed"], "s": ["skipped"], "x": ["xfailed"], "twice": ["failed", "passed"]}
    tests = [{"nodeid": f"./{n}", "outcome": each} for n in outcomes for each in outcomes[n]]
    passed = _report.passes(json.dumps({"tests": tests}).encode())
    assert passed == {"p": True, "s": False, "x": False, "twice": False}
    assert _report.passes(b'{"exitcode": 2}') == {}
