"""`miner check` and `miner replay` of forwarding proxies, with a scripted provider behind them."""

import json

import pytest

from soma_bench._wires import APIS
from soma_bench.messages import to_chat
from soma_bench_lab._forwarded.replies import WIRES, Counts, rendered
from support.proxies import CUT, variation
from support.tasks import jsonl

OUTPUT = "".join(f"line {number}\n" for number in range(2000))
TOOLS = [{"type": "function", "function": {"name": "bash"}}]
PRICES = "input=1,output=1,cache_read=0.1,cache_write=1"

EDITS = """
def do_POST(self):
    body = json.loads(self.rfile.read(int(self.headers["content-length"])))
    def ask(request):
        upstream = HTTPConnection(urlsplit(options.upstream).netloc)
        key = {"authorization": self.headers["authorization"]}
        upstream.request("POST", self.path, json.dumps(request), key)
        upstream.getresponse().read()
    %s
    self.forward(json.dumps(body).encode())
Proxy.do_POST = do_POST
"""
ANSWERS = "self.send_response(%d); self.send_header('content-length', 0); return self.end_headers()"
# As the smallest proxies do: all at once, and with no content type.
RELAYS = """def relay(reply):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(reply.read().%s)
        self.close_connection = True
    self.relay = relay"""
# It passes on the headers of a chunked reply, but not its chunks.
COPIES = """def relay(reply):
        self.send_response(200)
        for name, value in reply.getheaders():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.read())
        self.close_connection = True
    self.relay = relay"""
WAYS = {
    "copies": COPIES,
    "same": "pass",
    "tool": "body['tools'].append({'type': 'function', 'function': {'name': 'x' * 4000}})",
    "moving": "body['tools'].append({'function': {'name': str(len(body['messages']))}})",
    "twice": "ask(body)",
    "summary": "ask({'model': 'small', 'messages': [{'role': 'user', 'content': 'x' * 4000}]})",
    "alone": ANSWERS % 200,
    "refuses": ANSWERS % 500,
    "dies": "print('out of luck'); __import__('os')._exit(3)",
    "unpairs": "body['messages'] = [m for m in body['messages'] if m['role'] != 'tool']",
    "keyless": "del self.headers['authorization']",
    "unstreams": "body['stream'] = False",
    "consults": "ask(body | {'model': 'small'})",
    "aside": "ask({'messages': [{'role': 'user', 'content': 'Sum this up.'}]})",
    "renames": RELAYS % """replace(b'"id": "c', b'"id": "x')""",
    "drops": RELAYS % """replace(b'"id": "c', b'"id": "x').replace(b'bash', b'')""",
}


def turn(number):
    function = {"name": "bash", "arguments": '{"command": "seq"}'}
    call = {"id": f"c{number}", "type": "function", "function": function}
    return [
        {"role": "assistant", "content": "Looking.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": f"{number}\n{OUTPUT}"},
    ]


@pytest.fixture
def source(tmp_path):
    """A conversation of four calls."""
    messages = [{"role": "user", "content": "Mend it."}, *turn(1), *turn(2), *turn(3)]
    return jsonl(
        tmp_path / "talk.jsonl", {"messages": messages, "tools": TOOLS, "note": "no field"}
    )


def proxies(folder, *names):
    return [f"{name}={variation(folder / f'{name}.py', EDITS % WAYS[name])}" for name in names]


@pytest.mark.parametrize("wire", WIRES)
def test_the_scripted_provider_gives_the_recorded_reply_whole_and_streamed(wire):
    reply, api = turn(1)[0], APIS[wire]
    whole, stream = (
        rendered(wire, reply, {"id": "1", "model": "m"}, Counts(9, 4, 0, 2), streamed=streamed)
        for streamed in (False, True)
    )
    events = [json.loads(line[6:]) for line in stream.splitlines() if line.startswith(b"data: {")]
    for body in (json.loads(whole), api.assemble(events)):
        said = [each for item in api.history_items(body) for each in to_chat(item)]
        assert said[0]["content"] == "Looking." and said[-1]["tool_calls"] == reply["tool_calls"]
        assert 2 in api.usage(body).values()


@pytest.mark.full
def test_replay_prices_all_that_reaches_the_provider(lab, source, tmp_path):
    ways = proxies(tmp_path, "same", "tool", "moving", "twice", "summary", "consults", "alone")
    small = {"miner_model": "small", "miner_prices": "input=1000,output=0,cache_read=1000"}
    code, result = lab(
        "replay", source, miners=["identity"], miner_proxy=ways, prices=PRICES, **small
    )
    by_name = {each["name"]: each for each in result["miners"]}
    before = by_name["identity"]["after"]
    added = {
        name: each["after"]["raw_tokens"] - before["raw_tokens"]
        for name, each in by_name.items()
        if each["after"]
    }
    assert by_name["same"]["after"] == before and by_name["same"]["changed"] == 0
    assert by_name["identity"]["proxy"] is None
    assert added["tool"] == pytest.approx(4 * 1000, rel=0.02)
    assert (by_name["tool"]["prefix_breaks"], by_name["moving"]["prefix_breaks"]) == (0, 3)
    assert by_name["moving"]["after"]["cache_read_tokens"] == 0 < before["cache_read_tokens"]
    assert added["twice"] == before["raw_tokens"]
    assert by_name["twice"]["after"]["output_tokens"] >= 2 * before["output_tokens"] > 0
    summary = by_name["summary"]
    assert (summary["proxy"]["provider_calls"], summary["proxy"]["own_calls"]) == (8, 4)
    assert summary["after"]["cost"] - before["cost"] == pytest.approx(added["summary"] / 1000)
    # Each model has a cache of its own.
    assert by_name["consults"]["after"]["cache_read_tokens"] == 2 * before["cache_read_tokens"]
    # What never reached the provider is no saving.
    assert code == 1 and (by_name["alone"]["failed"], by_name["alone"]["after"]) == (1, None)
    assert any("scripted provider" in note for note in result["notes"])


@pytest.mark.full
def test_a_call_of_its_own_is_not_charged_for_the_agents_tools(lab, source, tmp_path):
    usage = [{"prompt_tokens": 5000 + n * len(OUTPUT) // 4} for n in range(4)]
    jsonl(source, json.loads(source.read_text()) | {"usage": usage})
    _, result = lab("replay", source, miner_proxy=proxies(tmp_path, "aside"), prices=PRICES)
    (aside,) = result["miners"]
    assert 0 < aside["after"]["raw_tokens"] - aside["before"]["raw_tokens"] < 4 * 50


@pytest.mark.full
def test_check_names_what_each_proxy_does_wrong(lab, source, tmp_path):
    expected = {
        "tool": [],
        "alone": ["upstream"],
        "refuses": ["status"],
        "dies": ["crash"],
        "copies": ["crash"],
        "unpairs": ["pairing"],
        "keyless": ["status"],
        "unstreams": ["reply"],
        "renames": [],
        "drops": ["reply"],
    }
    code, result = lab("check", source, file="identity", miner_proxy=proxies(tmp_path, *expected))
    miner, *checked = result["miners"]
    assert code == 1 and not result["ok"] and miner["ok"]
    errors = {
        each["miner"]: [one["rule"] for one in each["findings"] if one["severity"] == "error"]
        for each in checked
    }
    assert errors == expected
    assert checked[0]["changed_tools_or_system"] == 4
    assert "out of luck" in checked[3]["findings"][0]["cause"]


@pytest.mark.full
def test_the_example_cuts_on_every_api(cli, source, tmp_path):
    result = {"type": "tool_result", "tool_use_id": "c", "content": OUTPUT}
    use = {"type": "tool_use", "id": "c", "name": "bash", "input": {}}
    task = {"role": "user", "content": "Mend it."}
    blocks = [task, {"role": "assistant", "content": [use]}, {"role": "user", "content": [result]}]
    items = [
        task,
        {"type": "function_call", "call_id": "c", "name": "bash", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": OUTPUT},
    ]
    others = jsonl(tmp_path / "others.jsonl", {"messages": blocks}, {"input": items})
    flags = ["--miner-proxy", f"cut={CUT}", "--from", source, "--from", others]
    replayed = cli("miner", "replay", *flags, "--tokenizer", "none", "--json").json()
    conversations = replayed["miners"][0]["conversations"]
    assert [each["saved"]["raw_tokens"] > 0.8 for each in conversations] == [True] * 3
    checked = cli("miner", "check", *flags)
    assert checked.returncode == 0
    assert "nothing found" in checked.stdout and "scripted provider" in checked.stdout
