"""Real agents behind a forwarding proxy, on a provider with faults."""

import pytest

import soma_bench
from soma_bench.recording import read_calls
from soma_bench_compare import scorecard
from support import rough_provider
from support.backends import lamp_task
from support.core import PRICES
from support.forwarding import CUT_PROXY

pytestmark = pytest.mark.docker

STEPS = ["cat lamp.py", "sed -i 's/- 2/- 1/' lamp.py"]


@pytest.mark.full
@pytest.mark.parametrize("agent", [["claude-code", "--translate"], ["codex"]], ids=" ".join)
def test_a_proxy_that_changes_nothing_costs_what_the_baseline_does(cli, tmp_path, agent):
    flags = ["--tasks", lamp_task(tmp_path), "--baseline", f"--miner-proxy=same={CUT_PROXY}"]
    flags += ["--output-dir=out", f"--prices={PRICES}", "--retry-delay=0", "--concurrency=1"]
    # Whichever arm comes first, each meets a refusal and a reply that breaks off.
    with rough_provider(STEPS, at={2: "503", 3: "cut", 7: "503", 8: "cut"}) as provider:
        done = cli("run", "--backend", *agent, *flags, env=provider.env)
    assert done.returncode == 0, done.stderr
    run = soma_bench.load_run(tmp_path / "out")
    assert [(row.failure, row.solved) for row in run.results] == [(None, True)] * 2
    bill = sum(line["cost"] for line in provider.bill if line["fault"] is None)
    assert sum(row.usage.known_cost for row in run.results) == pytest.approx(bill)
    (row,) = [each for each in run.results if each.arm == "same"]
    assert (row.compression.changed, row.compression.failed, row.forwarding.own_calls) == (0, 0, 0)
    assert any(call.error for call in read_calls(run.attempt_folder(row)))
    card = scorecard(run)
    assert {each.code for each in card.comparison_blockers} <= {"unknown_usage"}
    assert card.comparisons["same"].cost_ratio.value == pytest.approx(1, abs=0.005)
