"""Every test of every suite catches a plugin that is wrong in its way."""

import runpy
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from soma_bench.testing import contracts

WRONG = Path(__file__).with_name("wrong_plugins.py")


@pytest.mark.full
def test_each_test_fails_for_its_wrong_plugin(tmp_path):
    caught_by = runpy.run_path(str(WRONG))["CAUGHT_BY"]
    chosen = [f"{WRONG}::{name}::{test}" for name, tests in caught_by.items() for test in tests]
    report = tmp_path / "report.xml"
    flags = [f"--junitxml={report}", f"--basetemp={tmp_path / 'runs'}", "-pno:cacheprovider"]
    subprocess.run([sys.executable, "-m", "pytest", "-q", "--tb=line", *flags, *chosen])

    cases = list(ElementTree.parse(report).iter("testcase"))
    assert len(cases) == len(chosen)
    for case in cases:
        assert [outcome.tag for outcome in case] == ["failure"], case.attrib
        # Not a slip in the wrong plugin itself.
        reasons = ("assert", "AssertionError", "Failed", "soma_bench.")
        assert case[0].get("message").startswith(reasons), case.attrib
    suites = [getattr(contracts, name) for name in contracts.__all__]
    every_test = {name for suite in suites for name in dir(suite) if name.startswith("test_")}
    assert {case.get("name") for case in cases} == every_test


def test_the_scripted_model_needs_no_pytest():
    program = "import sys; sys.modules['pytest'] = None; import soma_bench.testing"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
