"""A miner that calls `services.model`, under `miner check`, `replay` and `serve`."""

import pytest

from soma_bench import UsageError
from support.miner import chat, write_conversations
from support.miner_model import CALLING_MINER, SMALL, SUMMARISER, cost_of, with_small_model
from support.serve import fetch, served


@pytest.mark.full
def test_check_scripts_the_model_and_warns_that_the_network_has_none(cli):
    done = cli("miner", "check", SUMMARISER)
    assert done.returncode == 0, done.stdout
    assert "warning [model]" in done.stdout and "SOMA network does not offer" in done.stdout
    assert "The model was scripted" in done.stdout and "It got 0" not in done.stdout
    assert "Jev" not in done.stdout
    assert "warning [markers]" in done.stdout, "no summary could keep the competition's rules"


@pytest.mark.full
def test_replay_buys_only_with_consent_and_prices_each_answer(lab, tmp_path):
    (tmp_path / "mine.py").write_text(CALLING_MINER)
    source = write_conversations(tmp_path / "in.jsonl", chat("a" * 4000, "b", "c"))
    statuses = []

    def replay(**flags):
        usual = {"miners": str(tmp_path / "mine.py"), "miner_model": SMALL, "keyless": True}
        usual |= {"base_url": provider.env["LLM_BASE_URL"], "retry_delay": 0}
        return lab("replay", [source], **usual | flags)[1]

    with with_small_model([], before=lambda body: statuses and (statuses[0], {})) as provider:
        for flags, cause in (({"miner_model": None}, "--miner-model"), ({}, "--max-cost")):
            with pytest.raises(UsageError, match=cause):
                replay(**flags)
        assert provider.heard == []
        statuses.append(404)
        with pytest.raises(UsageError, match="Check --miner-model"):
            replay(max_cost=1)
        statuses.clear()
        with pytest.raises(UsageError, match="which is the limit"):
            replay(max_cost=1e-9)
        bought = replay(max_cost=1)
        flat = "input=1,output=1,cache_read=1,cache_write=1"
        again = replay(prices=flat, miner_prices="input=1000,output=1000,cache_read=1000")
        with pytest.raises(UsageError, match="no recorded answer"):
            replay(miner_model="another")

    paid = pytest.approx(cost_of(provider.bill[1:]))
    assert bought["service_answers"] == {"reused": 1, "bought": 3, "spent": paid}
    used = bought["miners"][0]["service_usage"]["model"]
    assert (used["calls"], used["cost"]) == (4, pytest.approx(cost_of(provider.bill)))
    assert again["service_answers"] == {"reused": 4, "bought": 0, "spent": 0}
    (miner,) = again["miners"]
    tokens = miner["after"]["raw_tokens"] + miner["after"]["output_tokens"]
    own = used["known_tokens"]
    assert miner["after"]["cost"] == pytest.approx((tokens - own + 1000 * own) / 1e6)
    assert miner["saved"]["raw_tokens"] > 0 > miner["saved"]["weighted_tokens"]


@pytest.mark.full
def test_serve_hands_the_models_calls_to_a_caller_that_offers_it(tmp_path):
    def offering(service):
        services = {"protocol": "soma-compressor-services/1", "offer": {service: {}}}
        return fetch(f"{url}/transform", {"payload": {"messages": chat("a")}, "services": services})

    with served(CALLING_MINER, tmp_path) as url:
        status, refused = offering("jev")
        assert status == 500 and "model is not offered" in str(refused)
        pending = offering("model")[1]["pending"]
        (call,) = pending["calls"]
        assert (call["service"], call["op"]) == ("model", "complete")
        result = {"id": call["id"], "ok": True, "response": {"text": "short"}}
        body = {"session": pending["session"], "results": [result]}
        assert fetch(f"{url}/transform/resume", body)[1] == {"payload": {"messages": chat("short")}}
