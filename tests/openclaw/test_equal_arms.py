"""The real OpenClaw in containers comes out equal to itself, on a provider with faults."""

import json

import pytest

from soma_bench_compare import scorecard
from support import rough_provider
from support.core import as_openrouter
from support.openclaw import Finished, start, write_task

pytestmark = [pytest.mark.full, pytest.mark.shared, pytest.mark.docker]

WORK = ["seq 400", "cat lamp.py", "seq 900", "ls", "sed -i 's/- 2/- 1/' lamp.py"]
# By the call's number. The first arm makes 21 calls. Each lost usage is that of a small call, so
# that the estimates stay under the share that blocks a comparison.
FAULTS = {3: "cut", 10: "503", 15: "throttle"}
FAULTS |= {24: "no_usage", 30: "passing_400", 35: "stale"}
CLAUDE = ["--model", "anthropic/claude-sonnet-4.6"]


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """Claude on OpenRouter. Three tasks are the fewest that give an interval."""
    folder = tmp_path_factory.mktemp("equal")
    for number in range(3):
        write_task(folder, f"lamp{number:02}")
    with rough_provider(WORK, at=FAULTS) as provider:
        for arms in ([], ["--baseline", "--miner", "identity"]):
            env = as_openrouter(provider.env)
            with start(folder, provider, *CLAUDE, *arms, env=env) as process:
                ran = Finished(folder, provider, process.wait())
    return ran


def test_identity_added_to_a_baseline_comes_out_at_one(ran):
    found = [row["metadata"] for row in ran.rows]
    endings = [(each["patch_evaluation"]["resolved"], each["tries"]) for each in found]
    assert (ran.code, endings) == (0, [(True, 1)] * 6)
    assert {line["fault"] for line in ran.model.bill} == {None, *FAULTS.values()}
    card = scorecard(ran.out)
    ratio = card.comparisons["identity"].cost_ratio
    assert card.comparison_blockers == ()
    assert all(arm.compared.estimated_share > 0 for arm in card.arms.values())
    assert ratio.value == pytest.approx(1, abs=0.03)
    assert ratio.low <= 1 <= ratio.high


def test_claude_on_openrouter_gets_its_cache_marks_and_they_break_no_prefix(ran):
    assert {"cache_control" in json.dumps(body) for body in ran.model.seen} == {True}
    mined = [row["metadata"]["compression"] for row in ran.rows if row["arm"] == "identity"]
    assert [each["prefix_breaks"] for each in mined] == [0] * 3
