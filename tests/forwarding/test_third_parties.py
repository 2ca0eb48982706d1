"""A real proxy from PyPI, in a virtual environment of its own, and confined."""

import re
import shlex

import pytest

from soma_bench import load_run
from support import ROOT, rough_provider, rows
from support.core import assert_tokens_equal_bill, make_tasks
from support.proxies import environment_with

pytestmark = [pytest.mark.full, pytest.mark.shared]

RECORDS = (
    'python3 -c "import json; '
    "print(json.dumps([dict(id=n, name=f'item {n}', status='ok') for n in range(%d)]))\""
)
WORK = [RECORDS % 300, "seq 3000", RECORDS % 301, "ls", "echo fixed > answer.txt"]
FAULTS = {2: "503", 7: "stale", 11: "throttle", 16: "429", 19: "passing_400"}


def documented_headroom():
    """The requirement and the `--miner-proxy` that the manual gives."""
    page = (ROOT / "docs/proxies.md").read_text()
    requirement = re.search(r"'(headroom-ai\[proxy\]==[\d.]+)'", page)[1]
    return requirement, re.search(r"'(headroom=[^']*)'", page)[1]


def test_one_command_compares_a_baseline_stable_and_headroom_under_claude_code(cli, tmp_path):
    requirement, proxy = documented_headroom()
    (tmp_path / "headroom-env").symlink_to(environment_with(requirement))
    make_tasks(tmp_path)
    flags = "--backend claude-code --model claude-sonnet-4-5 --sandbox local --retry-delay 0"
    arms = ["--baseline", "--miner", "stable", "--miner-proxy", proxy]
    patience = ["--miner-proxy-start-timeout", 600]
    with rough_provider(WORK, at=FAULTS) as provider:
        where = ["--tasks", "tasks", "--output-dir", "out", "--json"]
        done = cli("run", *shlex.split(flags), *arms, *patience, *where, env=provider.env)

    assert done.returncode == 0
    assert [result.solved for result in load_run(tmp_path / "out").results] == [True] * 3
    assert {line["fault"] for line in provider.bill} == {None, *FAULTS.values()}
    found = {row["arm"]: row for row in rows(tmp_path / "out")}
    assert_tokens_equal_bill(found.values(), provider.bill)
    card = done.json()["scorecard"]
    costs = {name: arm["cost"] for name, arm in card["arms"].items()}
    assert costs.keys() == {"baseline", "stable", "headroom"}
    assert sum(costs.values()) == pytest.approx(sum(line["cost"] for line in provider.bill))
    assert card["comparisons"]["headroom"]["cost_ratio"]["value"] < 1

    headroom = found["headroom"]["metadata"]
    assert headroom["forwarder"]["changed"]["messages"] > 0
    assert headroom["compression"]["bytes_after"] < 0.95 * headroom["compression"]["bytes_before"]
    (log,) = tmp_path.glob("out/instances/*/*headroom/compression-service.log")
    assert re.search(r"Telemetry: +OFF", log.read_text())
    assert "Optimization failed" not in log.read_text() and "tried to reach" not in done.stderr
