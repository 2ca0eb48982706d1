"""The one JSON path, and the proxy's way round parsing and encoding what it has seen before."""

import contextlib
import dataclasses
import datetime
import json
import math
from types import MappingProxyType

import pytest
from hypothesis import given
from hypothesis import strategies as st

from soma_bench import Score
from soma_bench._proxy import bodies
from soma_bench._proxy.bodies import Bodies, ListSizer
from soma_bench.files import dumps, json_lines, loads

ITEMS = [{"content": "a"}, {"content": "a]"}, {"content": "é\ud83d"}, {"n": 1}, {"n": True}]
ITEMS += [[], [[]], 1, 11, "1"]
HISTORIES = st.lists(st.lists(st.sampled_from(ITEMS), max_size=4), max_size=6)
MARKS = ["{", "}", "[", "]", ",", ":", " ", '"messages"', '"a"', "1", "{}", '"messages":[']


@pytest.mark.parametrize(
    "text",
    [
        "[123456789012345678901234567890,NaN,Infinity,-Infinity,0.1]",
        '{"cut":"é😀 \\ud83d","after a backslash":"\\\\\\ude00"}',
    ],
)
def test_json_is_written_as_it_was_read(text):
    assert dumps(loads(text.encode())) == text.encode()


def test_a_number_that_was_computed_never_makes_a_row_invalid():
    row = {"score": math.nan, "details": [{"mean": math.inf}], "text": "\ud83d"}
    assert json_lines([row]) == b'{"score":null,"details":[{"mean":null}],"text":"\\ud83d"}\n'
    assert dumps([math.nan], indent=True) == b"[\n  null\n]"


def test_sets_records_and_dates_are_written_as_plain_json():
    record = dataclasses.make_dataclass("Record", ["day"])(datetime.date(2026, 1, 2))
    written = loads(dumps([{1}, record, MappingProxyType({"a": (b"hi",)}), Score(0.5)]))
    assert written[:3] == [[1], {"day": "2026-01-02"}, {"a": ["aGk="]}]
    assert written[3]["value"] == 0.5
    with pytest.raises(TypeError, match="object"):
        dumps(object())


def test_json_that_is_nested_too_deeply_is_refused_like_any_other():
    for read in (loads, lambda raw: Bodies().read(raw, "messages")):
        with pytest.raises(ValueError, match="too deeply"):
            read(b'{"messages":' + b"[" * 100_000)


@given(HISTORIES, st.sampled_from([None, 1]))
def test_requests_read_and_write_the_same_whatever_they_share_with_the_last(histories, indent):
    shared, sizer, earlier = Bodies(), ListSizer(), {}
    for history in histories:
        body = {"messages": history, "stop": ["\ud83d"] if len(history) == 3 else []}
        read = shared.read(json.dumps(body, indent=indent).encode(), "messages")
        assert repr(read) == repr(body)  # which tells 1 from true
        assert sizer.size(read["messages"]) == len(dumps(history))
        changed = read | {"model": "m", "messages": [{"new": 1}, *reversed(read["messages"])]}
        for sent in (read, changed, earlier):
            assert repr(json.loads(shared.write(sent, "messages"))) == repr(sent)
        earlier = read


@given(st.lists(st.sampled_from(MARKS), max_size=7), st.sampled_from(["", "}", "]}"]))
def test_a_request_is_refused_exactly_if_it_is_no_json_object(marks, end):
    text, expected, found = "{" + "".join(marks) + end, None, None
    with contextlib.suppress(ValueError):
        expected = json.loads(text)
    with contextlib.suppress(ValueError):
        found = Bodies().read(text.encode(), "messages")
    assert found == expected


def test_a_history_that_only_grew_is_neither_parsed_nor_encoded_again(monkeypatch):
    shared, old = Bodies(), {"tools": [{"name": "t"}], "messages": [{"content": "old"}]}
    first = shared.read(json.dumps(old).encode(), "messages")
    grown = old | {"messages": [*old["messages"], {"content": "new"}]}
    second = shared.read(json.dumps(grown).encode(), "messages")
    assert second["messages"][0] is first["messages"][0]
    assert second["tools"] is first["tools"]
    encoded = []
    monkeypatch.setattr(bodies, "dumps", lambda value: encoded.append(value) or dumps(value))
    assert json.loads(shared.write(second, "messages")) == grown
    assert encoded == ["tools", "messages"]
