"""What the report finds of an attempt's failures, in the output of each grader and test runner."""

import json
import shutil
import subprocess
import sys

import pytest

from soma_bench import Evaluation, Failure, Score
from soma_bench.layout import AttemptFolder
from soma_bench.patches.grading import summary
from soma_bench_compare._report.grading import grading_json
from support.compare import result

NOISE = "".join(f"step {n} of the build is done\n" for n in range(600))
PYTESTS = """
import pytest

@pytest.mark.parametrize("n", range(40))
def test_error_case(n):
    print("output of a pass")
    assert n != 20, "the " + "middle"

class TestLists:
    def test_equal(self):
        print("noise\\n" * 9000)
        assert [1, 2] == [1, 3], "unlike " + "lists"
"""
UNITTESTS = """
import unittest

class Sums(unittest.TestCase):
    def test_each(self):
        "Each is zero."
        for i in (1, 2):
            with self.subTest(i=i):
                self.assertEqual(i, 0)
    def test_fine(self):
        pass
    def test_share(self):
        1 / 0
"""


@pytest.fixture
def grade(tmp_path):
    """What the page is told of an unsolved attempt with these files and details."""
    folder = AttemptFolder(tmp_path / "attempt")

    def grading(files, **details):
        for name, text in files.items():
            (folder.evidence / name).parent.mkdir(parents=True, exist_ok=True)
            (folder.evidence / name).write_text(text)
        evaluation = Evaluation(status="completed", resolved=False, details=details)
        return grading_json(result("task", "baseline", evaluation=evaluation), folder)

    return grading


def texts(grading):
    return {name: text for name, _, _, text in grading["failed"]}


def listed(*failed):
    lists = {"FAIL_TO_PASS": {"success": [], "failure": failed}}
    return summary(lists, resolved=False, applied=True, exists=True)


def check(number, passed):
    log = f"/where/it/was/patch-eval/check-{number}.log"
    return {"command": ["make", f"t{number}"], "passed": passed, "returncode": 2, "log_path": log}


def output_of(folder, source, *command):
    (folder / "test_it.py").write_text(source)
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "FORCE_COLOR": "1"}
    done = subprocess.run(
        [sys.executable, "-m", *command], cwd=folder, env=env, capture_output=True, text=True
    )
    return done.stdout + done.stderr


def test_pytests_failures_are_found_whether_the_grader_names_them_or_not(grade, tmp_path):
    log = NOISE + output_of(tmp_path, PYTESTS, "pytest", "-v", "-rA") + NOISE
    assert "\x1b[" in log
    names = ["test_it.py::test_error_case[20]", "test_it.py::TestLists::test_equal"]
    for details in ({}, {"failed_tests": names}, {"summary": listed(*names)}):
        grading = grade({"run-tests.log": log}, **details)
        found = texts(grading)
        assert list(found) == names
        assert "E       AssertionError: the middle" in found[names[0]]
        assert "AssertionError: unlike lists" in found[names[1]]
        assert "characters left out" in found[names[1]] and len(found[names[1]]) < 6000
        assert "\\u001b" not in json.dumps(grading)


def test_unittests_failures_are_found_by_name_by_docstring_and_in_a_check(grade, tmp_path):
    log = output_of(tmp_path, UNITTESTS, "unittest", "-v") + NOISE
    share, each = (f"test_{name} (test_it.Sums.test_{name})" for name in ("share", "each"))
    found = texts(grade({"check-1.log": log}, checks=[check(1, False)]))
    assert list(found) == ["Check 1: make t1", share, each]
    assert "ZeroDivisionError" in found[share] and "1 != 0" not in found[share]
    assert "1 != 0" in found[each] and "2 != 0" in found[each]
    assert "2 != 0" in texts(grade({}, summary=listed("Each is zero.")))["Each is zero."]


@pytest.mark.parametrize(
    ("name", "section"),
    [
        ("sums::adds", "---- sums::adds stdout ----\nleft: 7\n\nfailures:\n    sums::adds"),
        ("TestAdd", "=== RUN   TestAdd\n    a_test.go:9: left: 7\n--- FAIL: TestAdd (0.00s)"),
        ("TestAdd", "--- FAIL: TestAdd (0.00s)\n    a_test.go:9: left: 7\nFAIL"),
        ("adds up", "ok 1 - fine\nnot ok 2 - adds up\n  left: 7\nok 3 - fine too"),
        ("sums > adds", "  \u25cf sums > adds\n\n    left: 7\n\nTest Suites: 1 failed"),
        ("test_add", "______ lib/tests/test_a.py:test_add ______\nleft: 7\n== 1 failed =="),
        ("a.py::test_add[x", "______ test_add[x y] ______\nleft: 7\n== 1 failed =="),
        ("a.py::test_add", "______ ERROR collecting a.py ______\nleft: 7\n== 1 error =="),
        ("org.Sums.adds", "addsMore PASSED\n[ERROR] adds(org.Sums)\n  left: 7"),
    ],
)
def test_a_named_test_is_shown_with_its_own_part_of_any_runners_log(grade, name, section):
    found = texts(grade({"out.txt": f"{NOISE}{section}\n{NOISE}"}, summary=listed(name)))
    assert list(found) == [name] and "left: 7" in found[name]


def test_tests_of_one_name_in_two_files_get_their_own_sections(grade):
    log = "".join(f"____ test_x ____\n{name}.py:3: Error in {name}\n" for name in "ab")
    found = texts(grade({"out.txt": log}, summary=listed("b.py::test_x")))
    assert "Error in b" in found["b.py::test_x"] and "Error in a" not in found["b.py::test_x"]


@pytest.mark.parametrize(
    ("line", "times"),
    [("AssertionError: 7 rows", 1), ("expected 3, got 7 rows", 200), ("there are 7 rows", 3)],
)
def test_the_ninth_checks_failure_is_found_in_the_middle_of_its_log(grade, line, times):
    files = {f"check-{n}.log": "fine" for n in range(1, 13)}
    files["check-9.log"] = f"{NOISE * times}\x1b[31m{line}\x1b[0m\n{NOISE * times}"
    grading = grade(files, checks=[check(n, n != 9) for n in range(1, 13)])
    [(name, note, file, text)] = grading["failed"]
    assert (name, note, file) == ("Check 9: make t9", "exit code 2", "check-9.log")
    assert f"\n{line}\n" in text and "characters left out" in text
    assert sorted([*dict(grading["files"]), *grading["otherFiles"]]) == sorted(files)
    assert grading["files"][0][0] == "check-9.log"


def test_a_failure_is_found_within_one_long_line(grade):
    log = "." * 50_000 + " FAILED: 7 rows " + "." * 50_000
    [text] = texts(grade({"out.txt": log})).values()
    assert "FAILED: 7 rows" in text and len(text) < 3000


def test_a_quiet_logs_failure_is_taken_from_the_json_report(grade):
    report = {"tests": [{"nodeid": "t.py::dim", "call": {"longrepr": "assert 7 == 3"}}]}
    files = {"run-tests.log": "F\nFAILED t.py::dim", "report.json": json.dumps(report)}
    [(_, _, file, text)] = grade(files, summary=listed("t.py::dim"))["failed"]
    assert file == "report.json" and "longrepr: assert 7 == 3" in text


def test_a_runner_that_broke_down_comes_before_the_tests_that_it_never_reported(grade):
    files = {"out.txt": f"{NOISE}ImportError: no lamp\n{NOISE}"}
    first, second = grade(files, summary=listed("t.py::dim"), missing_tests=["t.py::dim"])["failed"]
    assert "ImportError: no lamp" in first[3]
    assert second[:2] == ("t.py::dim", "fail to pass, never reported")


def test_a_line_that_only_resembles_a_tests_name_does_not_hide_a_breakdown(grade):
    names = ["t.py::test_slash[/-/]", "t.py::test_dim"]
    files = {"out.txt": f"+ '[' a = a ']'\n+ pytest -k test_dim\n{NOISE}SyntaxError: lamp\n{NOISE}"}
    for details in (
        {"summary": listed(*names), "missing_tests": names},
        {"summary": listed(names[0])},
    ):
        first, *tests = texts(grade(files, **details)).values()
        assert "SyntaxError: lamp" in first and not any(tests)


def test_code_that_a_log_quotes_is_no_sign_of_a_failure(grade):
    diff = "".join(f"+    raise ValueError('{'x' * n}')\n" for n in range(200))
    [text] = texts(grade({"out.txt": f"{diff}{NOISE}ImportError: no lamp\n{NOISE}"})).values()
    assert "no lamp" in text


def test_a_patch_that_does_not_apply_is_what_failed(grade):
    unapplied = listed("t.py::dim") | {"patch_successfully_applied": False}
    grading = grade({}, summary=unapplied, patch_apply_detail="error: no such file")
    assert texts(grading) == {"Applying the patch": "error: no such file"}


def test_of_very_many_failures_the_rest_are_counted(grade):
    log = "".join(f"____ test_{n} ____\nE  wrong {n}\n{NOISE[:2000]}\n" for n in range(400))
    grading = grade({"out.txt": log}, summary=listed(*(f"t.py::test_{n}" for n in range(400))))
    assert len(grading["failed"]) + grading["unnamed"] == 400
    assert {file for _, _, file, _ in grading["failed"]} == {"out.txt"}
    assert len(json.dumps(grading)) < 120_000


def test_details_of_any_shape_are_lines_of_text_and_lead_to_no_file_elsewhere(grade, tmp_path):
    (tmp_path / "private.log").write_text("FAILED private")
    grade({"own.log": "fine"})
    (tmp_path / "attempt/patch-eval/link").symlink_to(tmp_path)
    grading = grade(
        {},
        checks=[3, {"passed": False, "name": "style", "output": "too long"}],
        failed_tests=2,
        up="/x/patch-eval/../../private.log",
        linked="/x/patch-eval/link/private.log",
        answer={"wanted": 4},
    )
    assert "output: too long" in texts(grading)["Check 2: style"]
    assert "answer:\n  wanted: 4" in grading["findings"]
    assert "FAILED private" not in json.dumps(grading)


def test_a_score_and_a_crashed_agents_last_errors_are_given(tmp_path):
    folder = AttemptFolder(tmp_path)
    folder.stderr.write_text(f"{NOISE}KeyError: 'lamp'\n{NOISE}")
    scored = Evaluation(status="completed", score=Score(0.25, name="f1_score", best=1))
    row = result("task", "baseline", evaluation=scored, failure=Failure("agent", "run", "Exit 1."))
    grading = grading_json(row, folder)
    assert grading["counts"] == [("f1_score", "0.25 of 1")]
    assert "KeyError: 'lamp'" in grading["lastWords"][1]


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ("django__django-16485", "ValueError: valid range for prec"),
        ("pallets__flask-5014", "Failed: DID NOT RAISE"),
        ("pytest-dev__pytest-10356", "E       AssertionError: assert <generator"),
    ],
)
def test_the_failures_in_real_logs_of_swebench(grade, shared, tmp_path, task, cause):
    logs = shared / "data/harness-logs/noop" / task
    (tmp_path / "attempt/patch-eval/logs").mkdir(parents=True)
    shutil.copy(logs / "test_output.txt", tmp_path / "attempt/patch-eval/logs")
    lists = json.loads((logs / "report.json").read_text())[task]["tests_status"]
    [failed] = lists["FAIL_TO_PASS"]["failure"]
    path = "/run/patch-eval/logs/test_output.txt"
    for details in ({"summary": listed(failed)}, {}):
        found = texts(grade({}, test_output_path=path, **details))
        assert list(found) == [failed] and cause in found[failed]
