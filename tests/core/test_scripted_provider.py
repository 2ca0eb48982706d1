"""The test kit's provider has the faults, hosts, window and bill of a real one."""

import pytest

from soma_bench.testing import Provider, ScriptedModel, Shell, steps
from support import rows
from support.core import FIX, SOLVE, counts, make_tasks, metadata, run_args

PRICES = {"input": 1, "cache_read": 0.1, "cache_write": 1.25, "output": 4}
FREE = ("429", "503", "throttle", "passing_400", "stale", "error_in_stream")


@pytest.mark.full
def test_seeded_faults_repeat_and_refusals_are_not_billed(cli, tmp_path):
    make_tasks(tmp_path, 4)
    provider = Provider(faults=dict.fromkeys(FREE, 0.08), seed=3, prices=PRICES)
    drawn = []
    for folder in ("out", "again"):
        with ScriptedModel(SOLVE, provider=provider) as model:
            spent = cli(*run_args("--output-dir", folder, "--json"), env=model.env).json()
        assert counts(spent["total_spent"]) == counts(model.billed())
        assert spent["total_spent"]["cost_usd"] == pytest.approx(model.billed().cost)
        drawn.append([exchange.fault for exchange in model.exchanges])
    assert drawn[0] == drawn[1]
    assert len(set(drawn[0])) > 3


def test_cut_replies_and_those_without_usage_are_billed(cli, tmp_path):
    make_tasks(tmp_path)
    with ScriptedModel(SOLVE, provider=Provider(at={1: "cut", 3: "no_usage"})) as model:
        cli(*run_args(), env=model.env)
    assert (model.billed().calls, metadata(tmp_path)["token_usage"]["unknown_calls_count"]) == (
        4,
        2,
    )


@pytest.mark.full
def test_each_host_has_its_own_price_and_cache(cli, tmp_path):
    make_tasks(tmp_path)
    with ScriptedModel(SOLVE, provider=Provider(hosts={"A": 1, "B": 2}, prices=PRICES)) as model:
        for host in "AB":
            cli(*run_args("--provider", host, "--output-dir", host), env=model.env)
    cheap, dear = (rows(tmp_path / host)[0]["metadata"]["token_usage"] for host in "AB")
    assert counts(cheap) == counts(dear)
    assert dear["cost_usd"] == pytest.approx(2 * cheap["cost_usd"])


@pytest.mark.parametrize(
    ("flags", "said"), [([], "context window"), (["--extra-body", '{"max_tokens": 3}'], "`length`")]
)
def test_the_window_and_the_output_cap_hold(cli, tmp_path, flags, said):
    make_tasks(tmp_path)
    with ScriptedModel(steps(Shell("seq 900"), FIX), provider=Provider(window=500)) as model:
        cli(*run_args(*flags), env=model.env)
    assert said in rows(tmp_path / "out")[0]["error"]


def test_an_unknown_fault_is_named():
    with pytest.raises(ValueError, match="'504'"):
        Provider(faults={"504": 0.1})
