"""The real OpenClaw in containers comes out equal to itself, on a provider with faults."""

import pytest

from soma_bench_compare import scorecard
from support import rough_provider
from support.openclaw import Finished, start, write_task

pytestmark = [pytest.mark.full, pytest.mark.shared, pytest.mark.docker]

WORK = ["seq 400", "cat lamp.py", "seq 900", "ls", "sed -i 's/- 2/- 1/' lamp.py"]


@pytest.mark.timeout(1500)  # forty real agents, on cores that other tests share
def test_identity_added_to_a_baseline_comes_out_at_one(tmp_path):
    for number in range(20):
        write_task(tmp_path, f"lamp{number:02}")
    refusals = {"503": 0.015, "throttle": 0.01, "passing_400": 0.015, "stale": 0.01}
    lost = {30: "cut", 71: "no_usage", 90: "cut", 170: "no_usage", 222: "cut"}
    with rough_provider(WORK, faults=refusals, at=lost) as provider:
        for arms in ([], ["--baseline", "--miner", "identity"]):
            with start(tmp_path, provider, "--concurrency", 2, *arms) as process:
                ran = Finished(tmp_path, provider, process.wait())
    found = [row["metadata"] for row in ran.rows]
    endings = [(each["patch_evaluation"]["resolved"], each["tries"]) for each in found]
    assert (ran.code, endings) == (0, [(True, 1)] * 40)
    card = scorecard(ran.out)
    ratio = card.comparisons["identity"].cost_ratio
    assert card.comparison_blockers == ()
    assert ratio.value == pytest.approx(1, abs=0.03)
    assert ratio.low <= 1 <= ratio.high
