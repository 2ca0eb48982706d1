"""The miner that `miner new` writes."""

import json

import pytest

from soma_bench_lab import _starter
from support.outputs import FORMS, outputs_after


def source(numbered_as):
    return "\n".join(numbered_as.format(n) + f"value_{n} = compute()" for n in range(1, 71))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("numbered_as", ["{:6}\t", "{}. "])
def test_it_shortens_a_read_file_under_every_agent(form, numbered_as):
    (short,) = outputs_after(_starter, form, source(numbered_as))
    assert "value_1 " in short and "value_70 " in short and "value_40 " not in short
    assert " ~ source line " in short


def test_output_in_json_is_still_json():
    (short,) = outputs_after(_starter, "codex json", "C:\\new\\names\n" * 70)
    assert "[[Omitted]]" in json.loads(short[short.index("{") :])["output"]


@pytest.mark.parametrize(("head", "tail"), [(0, 0), (5, 0), (0, 5), (5, 500), (60, 60)])
def test_any_values_of_its_constants_keep_so_many_lines(monkeypatch, head, tail):
    monkeypatch.setattr(_starter, "HEAD_LINES", head)
    monkeypatch.setattr(_starter, "TAIL_LINES", tail)
    monkeypatch.setattr(_starter, "shorten", _starter.shorten.__wrapped__)  # less its cache
    (short,) = outputs_after(_starter, "chat", source(""))
    assert short.count("value_") == min(head + tail, 70)
