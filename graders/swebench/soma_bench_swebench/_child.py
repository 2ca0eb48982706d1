"""A program that answers one question with the swebench package: JSON in, JSON out.

Importing `swebench.harness` loads the nearest `.env` into the environment and spends two seconds
on `datasets` and `modal`. Grading needs none of that, so it runs here, with those left out.
"""

import json
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

FAILING = ("FAILED", "ERROR")


def import_lightly() -> None:
    """Let the harness's modules be imported without its `__init__` and its slow dependencies."""
    import swebench

    harness = ModuleType("swebench.harness")
    harness.__path__ = [str(Path(swebench.__file__).with_name("harness"))]
    sys.modules[harness.__name__] = harness
    for name in ("datasets", "dotenv", "tqdm"):
        sys.modules[name] = _Absent(name)


class _Absent(ModuleType):
    """Stands for a module of which nothing is really used."""

    def __getattr__(self, name: str) -> Any:
        return lambda *_: None


def parsers() -> list[str]:
    """The names of the log parsers."""
    from swebench.harness.log_parsers import PARSER_REGISTRY

    return sorted(PARSER_REGISTRY)


def script(row: dict[str, Any]) -> str:
    """The row's test script."""
    from swebench.harness.utils import make_test_spec

    return str(make_test_spec(row).eval_script)


def report(row: dict[str, Any], log: str) -> dict[str, Any]:
    """The package's report, and what its status map says about single tests."""
    from swebench.harness import grading, infra_failure
    from swebench.harness.utils import make_test_spec

    spec = make_test_spec(row)
    prediction = {"instance_id": spec.instance_id, "model_patch": ""}
    statuses, _ = grading.get_logs_eval(spec, log)
    text = Path(log).read_text(encoding="utf-8")
    output = text.partition(grading.START_TEST_OUTPUT)[2].partition(grading.END_TEST_OUTPUT)[0]
    # The status map keeps only the last of the tests behind a cut id, so failures are read apart.
    failures = "\n".join(re.findall(r"^.*\b(?:FAILED|ERROR)\b.*$", output, re.MULTILINE))
    parsed = grading.PARSER_REGISTRY[spec.log_parser](failures, spec)
    failed = [name for name, status in parsed.items() if status in FAILING]
    # Not the whole log: with no network, the script's own `pip install` always complains.
    hint, tier = infra_failure.classify_text(output) or (None, None)

    def names(test: str) -> list[str]:
        """Those in the log that a listed test stands for."""
        if test in statuses:
            return [test]
        if _is_cut(test):
            return [name for name in statuses if name.startswith(test)]
        return []

    graded = {test: names(test) for test in [*spec.FAIL_TO_PASS, *spec.PASS_TO_PASS]}
    # Where the parser lists only failures, a test that it does not name has passed.
    names_all = spec.eval_type != "fail_only" or not statuses
    return {
        "report": grading.get_eval_report(spec, prediction, log, True)[spec.instance_id],
        "exit_code": grading.parse_test_exit_code(text),
        "reported": len(statuses),
        "hint": hint if tier == infra_failure.TIER_ENVIRONMENT else None,
        "missing": [test for test, found in graded.items() if names_all and not found],
        "xfailed": [
            test
            for test in spec.FAIL_TO_PASS
            if any(statuses[name] == "XFAIL" for name in graded[test])
        ],
        "failed_siblings": [
            test for test, found in graded.items() if _is_cut(test) and set(found) & set(failed)
        ],
    }


def _is_cut(test: str) -> bool:
    """Data sets hold ids that an old parser cut at a space; each stands for several tests."""
    return test.count("[") > test.count("]")


if __name__ == "__main__":
    import_lightly()
    questions: dict[str, Any] = {"parsers": parsers, "script": script, "report": report}
    with redirect_stdout(sys.stderr):  # some parsers print
        answer = questions[sys.argv[1]](**json.load(sys.stdin))
    json.dump(answer, sys.stdout)
