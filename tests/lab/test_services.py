"""A miner that asks Jev, in `miner check`, `replay` and `serve`."""

import json
import os
import pty
import subprocess

import pytest

from soma_bench import jev
from support import SOMA_BENCH, clean_env
from support.jev import ASKING_MINER, billed, with_jev
from support.miner import chat, write_conversations
from support.serve import fetch, served

OFFER = {"protocol": "soma-compressor-services/1", "offer": {"jev": jev.OFFER}}


def test_check_scripts_jev_for_each_kind_of_question_and_says_so(cli, lab, tmp_path):
    (tmp_path / "mine.py").write_text("""
QUESTIONS = {
    "yes": {"type": "noul", "instructions": "?"},
    "pick": {"type": "choice", "instructions": "?", "criteria": {"a": "A", "b": "B"}},
    "rate": {"type": "score", "instructions": "?", "criteria": ["low", "high"]},
}
def compress_messages(messages, metadata, services):
    answers = services.jev.decide(metadata["task"], QUESTIONS)["answers"]
    assert 0 <= answers["yes"]["noul"] <= 1 and answers["pick"]["choice"] in "ab"
    assert 0 <= answers["rate"]["score"] <= 1 and answers["rate"]["legend"]
    services.jev.decide_many([{"state": "a", "questions": {"bad": {"type": "choice"}}}])
    return messages
""")
    source = write_conversations(tmp_path / "in.jsonl", chat("a"))
    code, result = lab("check", [source], file=str(tmp_path / "mine.py"))
    assert (code, result["services"], result["service_usage"]["jev"]["calls"]) == (0, "scripted", 2)
    (finding,) = result["findings"]
    assert (finding["rule"], finding["severity"], finding["count"]) == ("services", "warning", 2)
    assert "Jev was scripted" in cli("miner", "check", "mine.py", "--from=in.jsonl").stdout
    code, result = lab("check", [source], file=str(tmp_path / "mine.py"), services=False)
    assert (code, result["services"]) == (1, "off")
    assert "not_offered" in result["findings"][0]["cause"]


@pytest.mark.full
def test_replay_asks_before_it_spends_and_never_pays_twice(cli, tmp_path):
    (tmp_path / "mine.py").write_text(ASKING_MINER)
    write_conversations(tmp_path / "in.jsonl", chat("a" * 4000, "b", "c"))
    replay = ("miner", "replay", "mine.py", "--from=in.jsonl", "--tokenizer=none", "--json")
    with with_jev([]) as provider:
        env = provider.env | {"SOMA_BENCH_DATA_DIR": str(tmp_path / "data")}
        unsaved = cli(*replay, "--max-cost=1", env=env | {"SOMA_BENCH_DATA_DIR": "mine.py"})
        assert "Cannot save paid answers" in unsaved.stderr
        for refused in (cli(*replay), cli(*replay, env=env)):
            assert (refused.returncode, provider.asked) == (2, [])
            assert "--max-cost" in refused.stderr
        stopped = cli(*replay, "--max-cost=1e-9", env=env)
        assert (stopped.returncode, len(provider.asked)) == (2, 1)

        for answer, code, asked in ((b"n\n", 2, 1), (b"y\n", 0, 4)):
            keyboard, terminal = pty.openpty()
            os.write(keyboard, answer)
            argv = [SOMA_BENCH, *replay]
            done = subprocess.run(
                argv, cwd=tmp_path, env=clean_env(env), stdin=terminal, capture_output=True
            )
            os.close(keyboard)
            os.close(terminal)
            assert (done.returncode, len(provider.asked)) == (code, asked)
            assert b"[y/N]" in done.stderr
        env["SOMA_BENCH_CACHE_DIR"] = str(tmp_path / "emptied")
        again = cli(*replay, "--prices=input=1,output=1,cache_read=1,cache_write=1", env=env).json()
    assert json.loads(done.stdout)["service_answers"]["bought"] == 3
    assert again["service_answers"] == {"reused": 4, "bought": 0, "spent": 0}
    (miner,) = again["miners"]
    assert miner["service_usage"] == billed(provider.jev_bill)
    used, after = miner["service_usage"]["jev"], miner["after"]
    tokens = after["raw_tokens"] + after["output_tokens"]
    assert after["cost"] == pytest.approx(tokens / 1e6 + used["cost"])
    fresh = after["raw_tokens"] - after["cache_read_tokens"]
    model = fresh + 0.1 * after["cache_read_tokens"] + 3 * after["output_tokens"]
    assert after["weighted_tokens"] == pytest.approx(model + 0.2 * used["input_tokens"], abs=0.1)


@pytest.mark.full
def test_replay_gives_no_figures_while_jev_is_down(cli, tmp_path):
    (tmp_path / "mine.py").write_text(ASKING_MINER)
    with with_jev([], reply=lambda body, usual: (503, {})) as provider:
        env = provider.env | {"SOMA_BENCH_DATA_DIR": str(tmp_path / "data")}
        done = cli("miner", "replay", "mine.py", "--tokenizer=none", "--max-cost=1", env=env)
    assert (done.returncode, done.stdout, len(provider.asked)) == (2, "", 1)
    assert "Jev gave no answer: HTTP 503" in done.stderr


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    source = """
calls = 0
def compress_messages(messages, metadata, services):
    global calls
    calls += 1
    seen = [calls, metadata.get("task"), services.offers("jev")]
    if services.offers("jev"):
        seen.append(services.jev.decide("one", {"q": "?"})["answers"])
        both = services.jev.decide_many([{"state": s, "questions": {"q": "?"}} for s in "ab"])
        seen += [getattr(each, "code", None) or each["answers"] for each in both]
    return [{"role": "assistant", "content": "Seen.", "seen": seen}]
"""
    with served(source, tmp_path_factory.mktemp("serve"), "--protect=none") as url:
        yield url


def start(url, **fields):
    body = {"path": "/v1/messages", "payload": {"messages": chat()}, "services": OFFER} | fields
    return fetch(f"{url}/transform", body)[1]


def resume(url, pending, *results):
    return fetch(f"{url}/transform/resume", {"session": pending["session"], "results": results})


def answered(name, answers):
    return {"id": name, "ok": True, "response": {"answers": answers}}


def seen(reply):
    return reply["payload"]["messages"][0]["seen"]


def finish(url, pending):
    second = resume(url, pending, answered("1", "first"))[1]["pending"]
    assert (second["round"], [each["id"] for each in second["calls"]]) == (2, ["2", "3"])
    failed = {"id": "2", "ok": False, "error": {"code": "timeout", "message": "late"}}
    return seen(resume(url, second, answered("3", "third"), failed)[1])


def test_serve_hands_each_round_to_its_caller(url):
    pending = start(url, context={"task": "The task."})["pending"]
    request = {"model": "jev-latest", "state": "one", "questions": {"q": "?"}}
    call = {"id": "1", "service": "jev", "op": "decide", "request": request}
    assert (pending["round"], pending["calls"]) == (1, [call])
    for wrong in ([], [answered("2", 0)], [answered("1", 0)] * 2, [1]):
        assert resume(url, pending, *wrong)[0] == 400
    assert finish(url, pending)[1:] == ["The task.", True, "first", "timeout", "third"]
    assert resume(url, pending, answered("1", 0))[0] == 404
    assert fetch(f"{url}/transform/resume", [])[0] == 422


def test_another_protocol_is_no_offer_and_one_state_serves_all_calls(url):
    count, *rest = seen(start(url, services=OFFER | {"protocol": "other/2"}))
    assert rest == [None, False]
    assert seen(start(url, services=None))[0] == count + 1


def test_an_offer_without_a_default_model_gets_the_usual_one(url):
    pending = start(url, services=OFFER | {"offer": {"jev": {}}})["pending"]
    assert pending["calls"][0]["request"]["model"] == "jev-latest"
    finish(url, pending)


def test_a_session_that_waits_holds_up_no_other(url):
    one, other = (start(url, context={"task": task})["pending"] for task in ("one", "other"))
    assert [finish(url, one)[1], finish(url, other)[1]] == ["one", "other"]


@pytest.mark.full
def test_serve_with_a_loopback_jev_and_an_abandoned_session(tmp_path):
    with served(ASKING_MINER, tmp_path) as url, with_jev([]) as provider:
        pending = start(url, path="/chat/completions", payload={"messages": chat("a")})["pending"]
        (call,) = pending["calls"]
        _, response = fetch(f"{provider.env['LLM_BASE_URL']}/systemone", call["request"])
        _, reply = resume(url, pending, {"id": call["id"], "ok": True, "response": response})
        assert reply == {"payload": {"messages": chat("[[CMP]]")}}
        assert provider.asked[0][1]["state"] == {"task": "Fix the bug.", "length": 2}
        assert "pending" in start(url)  # the server must end although this is never resumed
