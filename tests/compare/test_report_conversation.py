"""What the report holds of an attempt's calls."""

from soma_bench.recording import Call
from soma_bench_compare._report.calls import Conversation
from soma_bench_compare._report.texts import LONGEST_TEXT

TASK = {"role": "user", "content": "Fix it."}


def call(number, asked, sent=None, wire="chat", **more):
    field = "input" if wire == "responses" else "messages"
    sides = {"request": {field: asked}, "sent": {field: sent or asked}}
    miner = "changed" if sent else "unchanged"
    return Call(number=number, wire=wire, path="/", started="", miner=miner, **sides | more)


def outline(*calls):
    """For each call, the number and the role of each message that it shows."""
    view = Conversation(calls).to_json()
    shown = [[view["messages"][n] for n in each["messages"]] for each in view["calls"]]
    return [[(each["number"], each["role"]) for each in messages] for messages in shown]


def test_a_reply_is_shown_once_with_the_numbers_of_its_items():
    function = {"name": "bash", "arguments": "{}"}
    reply = {"role": "assistant", "content": "Looking.", "reasoning_content": "Hm."}
    reply["tool_calls"] = [{"id": "c", "type": "function", "function": function}]
    items = [
        {"type": "message", "role": "assistant", "content": "Looking."},
        {"type": "function_call", "call_id": "c", **function},
        {"type": "function_call_output", "call_id": "c", "output": "done"},
    ]
    first = call(1, [TASK], wire="responses", reply=reply)
    assert outline(first, call(2, [TASK, *items], wire="responses")) == [
        [(0, "user"), (None, "assistant"), (1, "assistant"), (2, "assistant")],  # None: reasoning
        [(3, "tool")],
    ]


def test_a_control_call_restores_nothing_and_the_refused_change_is_shown():
    sent = [TASK | {"content": "Fix."}]
    tried = call(1, [TASK], sent, relayed=False)
    control = call(2, [TASK], [TASK], relayed=False, control=True)
    changes = Conversation([tried, control]).to_json()["changes"]
    assert [(each["call"], each["kind"]) for each in changes] == [(1, "edited")]


def test_a_forwarding_proxys_cut_of_the_tools_is_shown_and_untouched_tools_are_not():
    def forwarded(tools):
        request = {"messages": [TASK], "tools": [{"name": "a"}, {"name": "b"}]}
        fields = {"request": request, "sent": request | {"tools": tools}, "miner": "changed"}
        return Call(number=1, wire="chat", path="/", started="", forwarded=1, **fields)

    assert outline(forwarded([{"name": "a"}])) == [[(None, "tools"), (0, "user")]]
    assert outline(forwarded([{"name": "a"}, {"name": "b"}])) == [[(0, "user")]]


def test_only_an_unchanged_text_loses_its_middle_and_it_says_so():
    long = [{"role": "user", "content": letter * 2 * LONGEST_TEXT} for letter in "ab"]
    view = Conversation([call(1, long, [long[0], long[1] | {"content": "b"}])]).to_json()
    kept, cut = (each["texts"][0][1] for each in view["messages"])
    assert "20,000 characters left out here" in kept and cut == long[1]["content"]
    assert view["changes"][0]["edits"] == [((1, 2 * LONGEST_TEXT, ""),)]
