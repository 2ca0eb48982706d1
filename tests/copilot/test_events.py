import io
import itertools
import json
import tracemalloc

from hypothesis import given
from hypothesis import strategies as st

from soma_bench_copilot._events import Events

TURN = b'{"type": "assistant.turn_start", "data": {"turnId": "0", "note": "\xc3\xa9"}}\n'
ERROR = b'{"type":"session.error","data":{"message":"no luck"}}\n'
RESULT = b'{"type":"result","exitCode":1}'
NOISE = b'warning: text\n\n[1]\n{"cut\n\xff\xfe\n'


@given(st.lists(st.integers(0, 300), max_size=12))
def test_output_split_at_any_byte_reads_the_same(cuts):
    output, edges = TURN + NOISE + TURN + ERROR + RESULT, [0, *sorted(cuts), None]
    events = Events(trajectory := io.BytesIO())
    for start, end in itertools.pairwise(edges):
        events(output[start:end])
    events.end_line()
    assert trajectory.getvalue() == TURN + TURN + ERROR + RESULT + b"\n"
    assert (events.steps, events.error, events.result["exitCode"]) == (2, "no luck", 1)


def test_memory_stays_flat_on_an_endless_line():
    events, chunk = Events(io.BytesIO()), b"{" * (1 << 20)
    tracemalloc.start()
    for _ in range(200):
        events(chunk)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    events(b"\n" + RESULT + b"\n")
    assert peak < 3 * Events.longest_line
    assert (events.left_out, events.result) == (1, json.loads(RESULT))


def test_a_full_trajectory_stays_valid_and_the_count_goes_on(monkeypatch):
    monkeypatch.setattr(Events, "largest_trajectory", 3 * len(TURN))
    events = Events(trajectory := io.BytesIO())
    events(TURN * 10)
    assert trajectory.getvalue() == TURN * 3
    assert (events.steps, events.left_out) == (10, 7)


def test_a_server_that_copilot_never_names_has_failed():
    events = Events(io.BytesIO())
    for name, status in (("up", "connected"), ("down", "failed")):
        data = {"serverName": name, "status": status}
        event = {"type": "session.mcp_server_status_changed", "data": data}
        events(json.dumps(event).encode() + b"\n")
    assert events.failed_servers(["up", "down", "skipped"]) == ("down",)
    events(TURN)
    assert events.failed_servers(["up", "down", "skipped"]) == ("down", "skipped")
