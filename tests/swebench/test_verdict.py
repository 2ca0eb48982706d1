import json
import subprocess
import sys

import pytest

from soma_bench_swebench import _grader, _package, _script_run, _verdict
from support.patches import load_lines, new_file

ROW = {
    "instance_id": "x",
    "eval_script": "",
    "log_parser": "parse_log_pytest",
    "eval_type": "pass_and_fail",
    "FAIL_TO_PASS": ["t.py::t1"],
}


@pytest.fixture
def read(tmp_path):
    def run(output, official=False, source=b"", before="", after="", **changes):
        log = tmp_path / "log"
        log.write_text(f"{before}>>>>> Start Test Output\n{output}\n>>>>> End Test Output\n{after}")
        return _verdict.read(ROW | changes, log, official=official, source_of=lambda _: source)

    return run


@pytest.mark.parametrize(
    ("output", "source", "ours", "theirs"),
    [
        ("PASSED t.py::t1", b"", True, True),
        ("SKIPPED t.py::t1", b"", False, False),
        ("XFAIL t.py::t1 - reason: [NOTRUN]", b"@xfail", False, True),
        ("XFAIL t.py::t1\n  reason: [NOTRUN] ", b"@xfail", False, True),
        ("XFAIL t.py::t1 - called by the patch", b"", False, True),
        ("XFAIL t.py::t1 - a known bug", b"@xfail", True, True),
    ],
)
def test_a_test_that_must_be_fixed_has_to_run(output, source, ours, theirs, read):
    found = read(output, source=source)
    assert (found.report["resolved"], found.official_resolved) == (ours, theirs)
    assert bool(found.report["tests_status"]["FAIL_TO_PASS"]["failure"]) != ours


def test_an_xfail_in_a_hidden_test_counts_for_its_own_file_alone():
    quoted = "xfail\ndiff --git a/other.py b/other.py\nxfail"  # as a test of patches may hold
    row = {"test_patch": new_file("t.py", quoted) + new_file("other.py", "pass")}
    assert b"xfail" in _script_run._hidden_part(row, "t.py")
    assert b"xfail" not in _script_run._hidden_part(row, "other.py")


def test_official_rules_accept_any_xfail(read):
    assert read("XFAIL t.py::t1 - reason: [NOTRUN]", official=True).report["resolved"]


@pytest.mark.parametrize("eval_type", ["pass_and_fail", "fail_only"])
def test_a_crashed_runner_leaves_every_test_missing(eval_type, read):
    found = read("SyntaxError: invalid syntax", eval_type=eval_type, PASS_TO_PASS=["t.py::t2"])
    assert (found.report["resolved"], found.missing) == (False, ["t.py::t1", "t.py::t2"])


@pytest.mark.parametrize("parser", ["parse_log_pytest", "parse_log_pytest_v2"])
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("sibling", ["PASSED", "SKIPPED"])
def test_a_cut_id_fails_if_any_test_behind_it_fails(parser, order, sibling, read):
    lines = [f"{sibling} t.py::t[a b]", "FAILED t.py::t[a c] - boom", "PASSED t.py::t1"][::order]
    found = read("\n".join(lines), log_parser=parser, PASS_TO_PASS=["t.py::t[a"])
    assert found.report["tests_status"]["PASS_TO_PASS"]["failure"] == ["t.py::t[a"]
    assert not found.report["resolved"]


def test_a_cut_id_passes_with_its_tests_and_ignores_others(read):
    output = "PASSED t.py::t1\nPASSED t.py::t[a b]\nPASSED t.py::t[a c]\nFAILED t.py::t[ab]"
    assert read(output, PASS_TO_PASS=["t.py::t[a"]).report["resolved"]


def test_a_parser_that_prints_still_gives_a_verdict(read):
    output = "+ mvn test -Dtest=A\nBUILD SUCCESS\n+ mvn test -Dtest=B\n"
    assert read(output, log_parser="parse_log_maven", FAIL_TO_PASS=["A"]).report["resolved"]


def test_a_failure_that_the_sandbox_may_have_caused_is_in_doubt(read):
    offline = "Temporary failure in name resolution\n"
    assert read(offline + "FAILED t.py::t1").doubt == "network"
    assert read("collecting", after=">>>>> Test Exit Code: 137\n").doubt == "memory"
    assert read(offline + "PASSED t.py::t1").doubt is None
    assert read("SyntaxError", before=f"pip: {offline}").doubt is None


@pytest.mark.shared
def test_the_harnesses_own_logs_give_its_own_reports(shared):
    rows = load_lines(shared / "data/swebench-verified-standins.jsonl")
    logs = list((shared / "data/harness-logs").rglob("test_output.txt"))
    assert len(logs) == 9
    for log in logs:
        [(name, expected)] = json.loads(log.with_name("report.json").read_text()).items()
        row = rows[name] | {
            key: json.loads(rows[name][key])
            for key in _verdict.LISTS
            if isinstance(rows[name][key], str)
        }
        assert _verdict.read(row, log, official=False, source_of=lambda _: b"").report == expected


@pytest.mark.full
def test_the_script_and_the_apply_commands_are_the_packages_own(tmp_path):
    row = ROW | {"eval_script": "pytest é\n: '>>>>> End Test Output'", "PASS_TO_PASS": []}
    row |= {"repo": "", "version": "", "image": ""}
    program = (
        "import json, sys; from swebench.harness import run_evaluation as r;"
        "spec = r.make_test_spec(json.loads(sys.argv[1]));"
        "print(json.dumps([spec.eval_script, r.GIT_APPLY_CMDS]))"
    )
    theirs = subprocess.check_output([sys.executable, "-c", program, json.dumps(row)], cwd=tmp_path)
    assert json.loads(theirs) == [_package.script(row), list(_grader.OFFICIAL_APPLY_COMMANDS)]


def test_the_package_and_its_dotenv_stay_out_of_our_process(tmp_path):
    (tmp_path / ".env").write_text("LEAKED=1\n")
    program = (
        "import os, sys; from soma_bench_swebench import _grader, _package;"
        "assert 'parse_log_django' in _package.parsers();"
        "assert 'swebench' not in sys.modules and 'LEAKED' not in os.environ"
    )
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == 0
