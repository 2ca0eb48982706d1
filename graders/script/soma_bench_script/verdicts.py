"""Reading a verdict from what a test script left. Without one, the answer is an error."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

from soma_bench import Evaluation
from soma_bench.files import loads
from soma_bench.patches.grading import misses_network

_START, _END = "SWEBench results starts here", "SWEBench results ends here"
_COUNT = r"\d+ (?:subtests )?(?:x?passed|x?failed|errors?|skipped|deselected|warnings?|rerun)"
_TALLY = re.compile(rf"^=* ?({_COUNT}(?:, \d+ [a-z ]+?)*|no tests ran) in \d[\d.]* ?s", re.M)
_SESSION = re.compile(r"=+ test session starts =+")
_OUTCOME = re.compile(r"^(PASSED|FAILED|ERROR|XFAIL|XPASS) (\S.*?)(?: - .*)?$")
_DOWNLOAD_FAILED = (
    r"(?:error:|\u00d7) (?:Failed to (?:fetch|download)|Request failed after)"
    r"|ERROR: No matching distribution found for pytest"
)
# Only the tools that graders set up: any other missing command may be the agent's to provide.
_BROKEN_SET_UP = re.compile(
    r"^.*(?:"
    r"[ /](?:uvx?|pytest|pip3?|python3?): (?:command )?not found"
    r"|No module named pytest"
    rf"|{_DOWNLOAD_FAILED}"
    r").*$",
    re.M,
)


def plain_text(output: bytes) -> str:
    text = output.decode(errors="replace").replace("\r\n", "\n")
    return re.sub(r"\x1b\[[0-9;]*[A-Za-z]", "", text)


def download_failed(output: str) -> bool:
    return bool(re.search(_DOWNLOAD_FAILED, output)) or misses_network(output)


def none(cause: str) -> Evaluation:
    return Evaluation(status="error", reason=f"The test script reached no verdict: {cause}.")


def from_markers(output: str) -> Evaluation:
    """The last block counts, since the agent's code runs, and may print, before it."""
    _, started, rest = output.rpartition(_START)
    block, ended, _ = rest.partition(_END)
    words = [line.strip() for line in block.splitlines() if line.strip() and line[0] != "+"]
    if fault := _broken_set_up(output):
        return none(fault)
    if not (started and ended) or words not in (["PASSED"], ["FAILED"]):
        return none(f"it printed no `SWEBench results` block{_last_words(output)}")
    return Evaluation(status="completed", resolved=words == ["PASSED"])


def from_pytest(output: str) -> Evaluation:
    """Resolved if some test passed and none failed, over every run of pytest in the script."""
    tallies, outcomes = _outer_runs(output)
    if fault := _broken_set_up(output):
        return none(fault)
    if not tallies or tallies[-1] == "no tests ran":
        return none(f"pytest reported no test{_last_words(output)}")
    counted = {word for tally in tallies for word in re.findall(r"[a-z]+", tally)}
    failed = [test for outcome, test in outcomes if outcome in ("FAILED", "ERROR", "XPASS")]
    broken = counted & {"failed", "error", "errors", "xpassed"}
    return Evaluation(
        status="completed",
        resolved="passed" in counted and not broken,
        details={
            "tallies": tallies,
            "passed_tests": [test for outcome, test in outcomes if outcome == "PASSED"],
            "failed_tests": failed,
        },
    )


def from_reward(
    files: Mapping[str, bytes], output: str, script: str, exit_code: int | None
) -> Evaluation:
    """Harbor's scripts write a reward of 0 whatever went wrong, so a 0 needs a second look."""
    name = next((each for each in ("reward.txt", "reward.json") if each in files), None)
    if name is None:
        return none(f"it wrote no /logs/verifier/reward.txt{_last_words(output)}")
    reward = _reward(files[name])
    if reward is None:
        return none(f"{name} holds {files[name][:80].decode(errors='replace')!r}, not a reward")
    if reward < 1:
        if fault := _broken_set_up(output):
            return none(fault)
        if _START in script and _START not in output:
            return none(f"it stopped before its `SWEBench results` block{_last_words(output)}")
        if exit_code == 127:
            return none(f"a command was not found{_last_words(output)}")
    return Evaluation(status="completed", resolved=reward >= 1, details={"reward": reward})


def _outer_runs(output: str) -> tuple[list[str], list[tuple[str, str]]]:
    """Each run's closing tally and its tests' outcomes, less runs that a test itself started."""
    runs: list[tuple[int, str, list[tuple[str, str]]]] = []
    depth, summary = 0, None
    for line in output.split("\n"):
        if _SESSION.match(line):
            depth += 1
        elif " short test summary info " in line:
            summary = list[tuple[str, str]]()
        elif summary is not None and (outcome := _OUTCOME.match(line)):
            summary.append((outcome[1], outcome[2]))
        elif tally := _TALLY.match(line):
            depth = max(depth - 1, 0)
            runs.append((depth, tally[1], summary or []))
            summary = None
    outer = [run for run in runs if run[0] <= runs[-1][0]]
    return [tally for _, tally, _ in outer], [each for _, _, listed in outer for each in listed]


def _reward(content: bytes) -> float | None:
    try:
        value = loads(content) if content.lstrip().startswith(b"{") else float(content)
    except ValueError:
        return None
    if isinstance(value, dict):
        value = next(iter(value.values())) if len(value) == 1 else value.get("reward")
    return float(value) if isinstance(value, int | float) and math.isfinite(value) else None


def _broken_set_up(output: str) -> str | None:
    """A line that says a grading tool was missing, if no result came after it."""
    results = [output.rfind(_END), *(found.end() for found in _TALLY.finditer(output))]
    found = _BROKEN_SET_UP.search(output, max(0, *results))
    return found[0].strip()[-300:] if found else None


def _last_words(output: str) -> str:
    last = output.strip().rpartition("\n")[2][-300:]
    return f"; its last line is {last!r}" if last else ""
