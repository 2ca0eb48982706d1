"""`miner serve` speaks the existing protocol."""

import pytest

from support.miner import chat, miner_source
from support.serve import fetch, served

MINER = miner_source("for m in messages[1::2]: m['content'] = str(1 / int(m['content']))")


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with served(MINER, tmp_path_factory.mktemp("serve")) as url:
        yield url


def transform(url, payload):
    body = {"path": "/chat/completions", "query": "", "request_id": "1f", "payload": payload}
    return fetch(f"{url}/transform", body)


def test_health(url):
    assert url.startswith("http://127.0.0.1:")
    healthy = {"status": "ok", "compressor_loaded": True, "mutate_enabled": True}
    assert fetch(f"{url}/health") == (200, healthy | {"mode": "transform-only"})


def test_only_the_messages_change(url):
    rest = {"model": "m", "padding": "x" * 2_000_000}
    assert transform(url, rest | {"messages": chat("4")}) == (
        200,
        {"payload": rest | {"messages": chat("0.25")}},
    )
    assert transform(url, {"input": "hi"}) == (200, {"payload": {"input": "hi"}})


def test_a_fault_is_a_500_and_the_service_goes_on(url):
    status, body = transform(url, {"messages": chat("0")})
    assert status == 500 and "ZeroDivisionError" in body["detail"]
    assert transform(url, {"messages": chat("1")})[0] == 200


@pytest.mark.parametrize("body", [b"{", [], {"payload": 1}, {"payload": {"messages": [1]}}])
def test_a_bad_request_is_refused(url, body):
    assert fetch(f"{url}/transform", body)[0] == 422


def test_web_pages_are_refused(url):
    assert fetch(f"{url}/transform", {"payload": {}}, {"Origin": "null"})[0] == 403


def test_a_port_in_use_is_the_users_to_fix(cli, url):
    done = cli("miner", "serve", "identity", "--port", url.rpartition(":")[2])
    assert done.returncode == 2 and "Use another --port" in done.stderr
