"""Check, replay and serve with calls that a miner sees through a Chat view."""

import pytest

from soma_bench import Miner, Settings, UsageError, jev, protection
from soma_bench.changes import ChangeTracker, Prompt
from support.core import SHORTENING_MINER
from support.miner import anthropic, context_for, miner_source, registry, write_conversations
from support.serve import fetch, served
from support.views import codex, escaped_turn, function_turn, mined, script_turn

LOG = "\n".join(f"tests/test_a.py::test_{n} \x1b[32mPASSED\x1b[0m" for n in range(300))


@pytest.fixture
def cut(tmp_path):
    (tmp_path / "cut.py").write_text(SHORTENING_MINER)
    return str(tmp_path / "cut.py")


def test_check_judges_responses_calls_and_counts_their_items(lab, tmp_path, cut):
    turns = (function_turn, script_turn, escaped_turn)
    histories = [{"input": codex(LOG, LOG, turn=turn)} for turn in turns]
    source = write_conversations(tmp_path / "in.jsonl", *histories)
    code, report = lab("check", source, file="stable")
    assert (code, report["calls"], report["changed"], report["findings"]) == (0, 9, 6, [])
    _, report = lab("check", source, file=cut)
    assert [(each["rule"], each["message"]) for each in report["findings"]] == [("markers", 6)]


def test_check_tries_the_responses_view_without_a_recording(lab, tmp_path):
    source = miner_source("assert 'Script completed' not in str(messages)")
    (tmp_path / "picky.py").write_text(source)
    _, report = lab("check", None, file=str(tmp_path / "picky.py"))
    assert [(each["rule"], each["conversation"]) for each in report["findings"]] == [
        ("exception", "codex")
    ]


def test_replay_models_the_cache_of_responses_calls(lab, tmp_path):
    history = codex(*(f"{LOG} {n}" for n in range(13)), turn=script_turn)
    history[0]["tools"] = [{"name": "exec", "description": "word " * 4000}]
    source = write_conversations(tmp_path / "in.jsonl", {"input": history})
    _, result = lab("replay", source, miners=["identity", "mask"])
    same, masked = result["miners"]
    assert (same["calls"], same["changed"], same["after"]) == (14, 0, same["before"])
    # Each call reads all of the last one, so the whole history and its tools are fresh once.
    assert same["before"]["input_tokens"] == pytest.approx((13 * len(LOG) + 20_000) / 4, rel=0.02)
    breaks = masked["conversations"][0]["breaks"]
    assert [(each["call"], each["message"]) for each in breaks] == [(12, 6), (13, 9), (14, 12)]
    assert masked["saved"]["raw_tokens"] > 0 > masked["saved"]["weighted_tokens"]


def test_replay_counts_encrypted_reasoning_which_no_cut_of_results_saves(lab, tmp_path, cut):
    history = codex("word " * 800)
    history[4]["encrypted_content"] = "A" * 6200  # 1,000 tokens, like the result
    _, result = lab(
        "replay", write_conversations(tmp_path / "in.jsonl", {"input": history}), miners=[cut]
    )
    assert result["miners"][0]["saved"]["raw_tokens"] == pytest.approx(0.46, abs=0.03)


def test_a_history_that_is_not_all_there_is_refused(lab, tmp_path):
    row = {"input": "Go on.", "previous_response_id": "resp_1"}
    with pytest.raises(UsageError, match=r"in\.jsonl:1.*previous_response_id"):
        lab("replay", write_conversations(tmp_path / "in.jsonl", row), miners=["mask"])


@pytest.mark.full
@pytest.mark.parametrize(("view", "changed"), [("native", 0), ("chat", 1)])
def test_a_chat_only_miner_is_told_of_the_flag(lab, tmp_path, cut, view, changed):
    source = write_conversations(tmp_path / "in.jsonl", anthropic("do not cut"))
    _, report = lab("check", source, file=cut, miner_view=view)
    _, result = lab("replay", source, miners=[cut], miner_view=view)
    assert report["changed"] == result["miners"][0]["changed"] == changed
    for said in (report["findings"], result["notes"]):
        assert ("--miner-view chat" in str(said)) == (view == "native")


ASKS_OF_TOOL_MESSAGES = """
def compress_messages(messages, services):
    if any(m["role"] == "tool" for m in messages):
        services.jev.decide("state", {"keep": {"type": "noul", "instructions": "Keep it?"}})
    return messages
"""
CUTS_BLOCKS_IF = """
def compress_messages(messages, path):
    tools = dict()
    for m in messages:
        if m["role"] == "tool":
            m["content"] = "cut"
        for block in m["content"] if isinstance(m["content"], list) else ():
            tools[block.get("id")] = block.get("name")
            if block["type"] == "tool_result" and {}:
                block["content"] = "cut"
    return messages
"""
CRASHES_ON_BLOCKS = """
def compress_messages(messages):
    return [m | {"content": m["content"].upper()} for m in messages]
"""


@pytest.mark.full
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (ASKS_OF_TOOL_MESSAGES, True),
        (CRASHES_ON_BLOCKS, True),
        (CUTS_BLOCKS_IF.format("False"), True),
        (CUTS_BLOCKS_IF.format("path == '/v1/messages'"), False),
        (CUTS_BLOCKS_IF.format("tools[block['tool_use_id']] == 'Read'"), False),
        ("def compress_messages(messages): return messages[-4:]", False),
        ("def compress_messages(messages): raise ValueError", False),
        *((name, False) for name in ("identity", "mask", "batched-mask", "stable", "lean")),
    ],
)
def test_which_miners_need_the_chat_view(tmp_path, source, expected):
    miner = Miner("mine", source.encode(), "mine.py") if "(" in source else registry().miner(source)
    notes = []
    with registry().compressors["miner"].open(miner, context_for(tmp_path, notes)) as sidecar:
        offers = {jev.NAME: jev.OFFER}
        needs = protection.needs_chat_view(sidecar, "anthropic", Settings(), offers, "/v1/messages")
    assert (needs, notes, list(tmp_path.iterdir())) == (expected, [], [])


@pytest.mark.full
def test_serve_answers_in_the_form_that_it_was_asked_in(tmp_path):
    def transform(path, payload):
        return fetch(f"{url}/transform", {"path": path, "payload": payload})

    history = codex("long")
    with served(SHORTENING_MINER, tmp_path, "--miner-view", "chat") as url:
        shortened = [*history[:-1], history[-1] | {"output": "cut"}]
        assert transform("/responses", {"input": history})[1] == {"payload": {"input": shortened}}
        _, body = transform("/v1/messages", {"messages": anthropic("long")})
        assert body == {"payload": {"messages": anthropic("cut")}}
        status, body = transform("/responses", {"input": history, "conversation": "conv_1"})
        assert status == 422 and "`conversation`" in body["detail"]


def test_the_report_names_each_changed_item_by_its_place_and_role():
    history = codex("first", "second")
    sent = mined(history, lambda messages: [messages[2], messages[3] | {"content": "cut"}])
    tracker = ChangeTracker()
    tracker.follow(1, Prompt("responses", history), Prompt("responses", sent))
    assert [(each.message, each.role, each.kind) for each in tracker.changes] == [
        (4, "assistant", "removed"),
        (5, "assistant", "removed"),
        (6, "tool", "removed"),
        (9, "tool", "edited"),
    ]
    assert tracker.changes[-1].cut[0].endswith("Output:\nsecond")


def test_the_report_shows_a_summary_as_added_and_not_as_edited_reasoning():
    history = codex("first", "second")
    summary = {"role": "assistant", "content": "In short."}
    tracker = ChangeTracker()
    sent = mined(history, lambda messages: [summary, *messages[2:]])
    tracker.follow(1, Prompt("responses", history), Prompt("responses", sent))
    assert sorted(each.kind for each in tracker.changes) == ["added", *["removed"] * 3]
