"""Jev's limits, and what a miner gets for each kind of reply."""

import threading

import pytest

from soma_bench import MinerError, ServiceAnswer, ServiceCall, Settings, Stop, UsageError, jev
from soma_bench.miner_services import Rounds, Tally
from support.core import serving

QUESTIONS = {"q": {"type": "noul", "instructions": "Keep it?"}}
REPLY = {"model": "jev", "answers": {"q": {}}, "usage": {"input_tokens": 7, "cost": 0.5}}


def call(service="jev", op="decide", **request):
    return ServiceCall(service, op, {"state": "text", "questions": QUESTIONS} | request)


class Desk:
    """Rounds under a clock of the test's, with a Jev that answers everything."""

    def __init__(self):
        self.now, self.sent, self.tally = 0.0, [], Tally()
        self.rounds = Rounds({"jev": self.send}, self.tally.add, lambda: self.now)

    def send(self, bodies, seconds):
        self.sent += bodies
        return [ServiceAnswer(response=REPLY)] * len(bodies)

    def codes(self, *calls):
        return [answer.code for answer in self.rounds.ask(calls)]


@pytest.mark.parametrize(
    ("asked", "code"),
    [
        (call(service="other", op="other"), "not_offered"),
        (call(op="write"), "invalid_request"),
        (call(model="gpt"), "invalid_request"),
        (call(model=["jev-latest"]), "invalid_request"),
        (call(state=None), "invalid_request"),
        (call(questions={}), "invalid_request"),
        (call(questions=["Keep it?"]), "invalid_request"),
        (call(state="x" * 262_144), "invalid_request"),
        (call(state="é" * 44_000), "invalid_request"),
        (call(state="x" * 262_000), None),
        (call(state="", model="jev-1.13"), None),
        (call(questions={"q": "A bare string?"}), None),
    ],
)
def test_only_a_valid_call_is_sent_and_its_neighbours_are_answered(asked, code):
    desk = Desk()
    assert desk.codes(call(), asked, call()) == [None, code, None]
    assert len(desk.sent) == desk.tally.by_service["jev"].calls == 2 + (code is None)


def test_the_seventeenth_call_of_a_round_is_not_queued():
    assert Desk().codes(*[call()] * 18) == [None] * 16 + ["budget_exhausted"] * 2


def test_a_request_has_500_calls():
    desk = Desk()
    codes = [code for _ in range(32) for code in desk.codes(*[call()] * 16)]
    assert codes == [None] * 500 + ["budget_exhausted"] * 12


def test_a_request_has_50_rounds_and_a_miner_that_asks_past_100_fails():
    desk = Desk()
    assert [desk.codes(call()) for _ in range(100)] == [[None]] * 50 + [["budget_exhausted"]] * 50
    with pytest.raises(MinerError, match="100 rounds"):
        desk.codes(call())


def test_the_deadline():
    desk = Desk()
    for desk.now, code in ((19.7, None), (19.85, "budget_exhausted"), (24.9, "budget_exhausted")):
        assert desk.codes(call()) == [code]
    assert desk.codes(call(state=None)) == ["invalid_request"]
    desk.now = 25.1
    with pytest.raises(MinerError, match="past their deadline"):
        desk.codes(call())


def send(server, seconds=60, stop=None, count=1):
    client = jev.Client(Settings({}, server.env | {"LLM_MODEL": ""}), stop or Stop())
    try:
        return client, client.send([dict(call().request)] * count, seconds)
    finally:
        client.close()


@pytest.mark.parametrize(
    ("status", "reply", "words", "is_served"),
    [
        (500, "x" * 999, "HTTP 500", True),
        (400, {"error": "Bad key sk-test"}, "HTTP 400", True),
        (404, {}, "HTTP 404", False),
        (401, {}, "HTTP 401", False),
        (200, ("no JSON",), "HTTP 200", True),
        (307, {}, "HTTP 307", False),
        (200, {"error": {"message": "Overloaded."}}, "Overloaded.", True),
        (200, [], "no answers", True),
        (200, REPLY | {"answers": []}, "no answers", True),
        (200, REPLY | {"usage": None}, "input_tokens", True),
        (200, REPLY | {"usage": {"input_tokens": 0}}, "input_tokens", True),
        (200, REPLY | {"usage": {"input_tokens": True}}, "input_tokens", True),
    ],
)
def test_a_bad_reply_is_an_upstream_error_and_is_not_tried_again(status, reply, words, is_served):
    with serving(lambda path, body: (status, reply)) as server:
        client, (answer,) = send(server)
    assert (answer.code, len(server.seen), client.refusal is None) == (
        "upstream_error",
        1,
        is_served,
    )
    assert words in answer.message
    assert len(answer.message) < 320


def test_the_calls_of_a_round_are_made_at_once_and_only_three_fields_come_back():
    together = threading.Barrier(16, timeout=60)

    def answer(path, body):
        together.wait()
        return 200, REPLY | {"id": "the account's own", "model": path}

    with serving(answer) as server:
        _, answers = send(server, count=16)
    assert [each.response for each in answers] == [REPLY | {"model": "/v1/systemone"}] * 16


@pytest.mark.parametrize("by_stop", [True, False])
def test_the_deadline_and_a_stop_end_the_wait_and_budgets_charge_a_bound(by_stop):
    stop, released = Stop(), threading.Event()

    def hang(path, body):
        if by_stop:
            stop.set()
        released.wait(60)
        return 200, REPLY

    with serving(hang) as server:
        _, (answer,) = send(server, 600 if by_stop else 0.05, stop)
        released.set()
    assert (answer.code, jev.usage_of(answer).calls) == ("timeout", 0)
    assert jev.cost_bound(call().request, answer) > 0


def test_an_endpoint_that_is_known_to_lack_jev_is_refused():
    jev.require_served(Settings({}, {"OPENROUTER_API_KEY": "key"}))
    both_keys = {"OPENROUTER_API_KEY": "key", "OPENAI_API_KEY": "other"}
    jev.require_served(Settings({}, both_keys | {"OPENROUTER_MODEL": "a/b"}))
    with pytest.raises(UsageError, match=r"(?s)OpenAI does not serve Jev.*--no-services"):
        jev.require_served(Settings({}, {"OPENAI_API_KEY": "key"}))
