"""Replay's sources, counting, cache model and reports."""

import json

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from soma_bench import UsageError
from soma_bench_lab._replay.cache import PrefixCache
from soma_bench_lab._replay.counting import Counted, TokenCounter
from support.miner import TASK, anthropic, chat, miner_source, write_conversations

LONG = [f"line {n} " * 500 for n in range(14)]
UPPER = miner_source("for m in messages: m['content'] = m['content'] and m['content'].upper()")


def only(report):
    (miner,) = report["miners"]
    (conversation,) = miner["conversations"]
    return conversation


def sent(lab, tmp_path, source, miner="identity"):
    lab("replay", source, miners=[miner], output_dir=tmp_path / "out")
    (file,) = tmp_path.glob("out/*/*/messages-out.jsonl")
    return [json.loads(line)["messages"] for line in file.read_bytes().splitlines()]


def prompt(*parts):
    """Messages of 1000 tokens; a * marks one for the cache."""
    return [Counted(part.strip("*").encode(), 1000, marked="*" in part) for part in parts]


def test_an_automatic_cache_serves_the_longest_prefix_of_any_earlier_request():
    cache = PrefixCache()
    found = [cache.automatic(prompt(*each)).found.tokens for each in ("abc", "aXc", "abYd", "abcd")]
    assert found == [0, 1000, 2000, 3000]


def test_a_cache_with_markers_loses_everything_to_one_old_edit():
    cache, old = PrefixCache(), [str(n) for n in range(30)]

    def found_and_kept(*parts, mark_last=False):
        charge = cache.at_markers(prompt(*parts), mark_last=mark_last)
        return charge.found.tokens, charge.kept.tokens

    assert found_and_kept("s", "t*", *old, "a*") == (0, 33000)
    assert found_and_kept("s", "t*", *old, "a", "b*", "c") == (33000, 34000)
    assert found_and_kept("s", "t*", *old[:-1], "X", "a", "b", mark_last=True)[0] == 2000
    assert found_and_kept("s", "t", *old, "a", "b", *old, mark_last=True)[0] == 0


def test_moving_a_cache_marker_does_not_change_a_message():
    counter = TokenCounter(len, "characters")
    block = {"type": "text", "text": TASK["content"], "cache_control": {"type": "ephemeral"}}
    plain, marked = counter.message(TASK), counter.message({"role": "user", "content": [block]})
    assert (plain.digest, plain.marked, marked.marked) == (marked.digest, False, True)


def test_figures_worked_out_by_hand(lab, tmp_path):
    # With 4 for each message: task 2004, replies 104, outputs 1004 and cut to 5.
    reply, output = (
        {"role": "assistant", "content": "r" * 400},
        {"role": "user", "content": "o" * 4000},
    )
    source = write_conversations(
        tmp_path / "in.jsonl",
        [{"role": "user", "content": "t" * 8000}, reply, output, reply, output, reply],
    )
    (tmp_path / "late.py").write_text(
        miner_source("for m in messages[1:-1:2]: m['content'] = 'gone'")
    )
    _, report = lab(
        "replay", source, miners=[tmp_path / "late.py"], prices="input=1,output=4,cache_read=0.5"
    )
    figures = only(report)
    assert figures["before"]["raw_tokens"] == 2004 + 3112 + 4220
    assert figures["before"]["weighted_tokens"] == pytest.approx(
        4220 + (2004 + 3112) / 10 + 3 * 312
    )
    fresh, cached = 2004 + 1108 + 1113, 2004 + 2108
    assert figures["after"]["weighted_tokens"] == pytest.approx(fresh + cached / 10 + 3 * 312)
    assert figures["after"]["cost"] == pytest.approx((fresh + cached / 2 + 4 * 312) / 1e6)
    assert figures["breaks"] == [{"call": 3, "message": 2, "tokens": 1004}]


def test_tool_schemas_and_the_system_prompt_are_load_that_no_miner_saves(lab, tmp_path):
    load = {"tools": [{"name": "x", "description": "word " * 4000}], "system": "word " * 4000}
    bare = {"messages": anthropic(*LONG)}
    _, report = lab(
        "replay", write_conversations(tmp_path / "in.jsonl", bare, bare | load), miners=["mask"]
    )
    light, heavy = (
        [each[side]["raw_tokens"] for side in ("before", "after")]
        for each in report["miners"][0]["conversations"]
    )
    assert light[0] - light[1] == heavy[0] - heavy[1] > 0
    assert heavy[0] - light[0] == pytest.approx(15 * 10_000, rel=0.01)


def test_each_distinct_message_is_tokenized_once_with_a_local_tokenizer(lab, tmp_path):
    words = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    words.save(str(tmp_path / "words.json"))
    source = write_conversations(tmp_path / "in.jsonl", chat(*LONG), chat(*LONG))
    _, report = lab(
        "replay", source, miners=["identity", "mask"], tokenizer=tmp_path / "words.json"
    )
    # The outputs; no schemas, the system prompt, the task, the one command, and mask's marker.
    assert report["texts_tokenized"] == len(LONG) + 5
    assert report["miners"][0]["before"]["raw_tokens"] == pytest.approx(2 * 105 * 1000, rel=0.03)


def test_without_the_default_tokenizer_it_says_how_it_counted(cli, tmp_path):
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": tmp_path, "HF_HUB_CACHE": tmp_path}
    done = cli("miner", "replay", "mask", env=offline)
    assert done.returncode == 0
    for words in (
        "estimates, counted with 4 bytes a token, since",
        "nothing about the resolve rate",
        "made up",
        "costs more",
    ):
        assert words in done.stdout
    chosen = cli("miner", "replay", "mask", "--tokenizer=some/model", env=offline)
    assert chosen.returncode == 2 and "could not get some/model" in chosen.stderr


def test_the_originals_log_is_shown_to_the_miner_whole(lab, tmp_path):
    follow_up = [*chat("a")[2:], {"role": "user", "content": "more"}]
    logged = [
        {"request_id": "0", "path": "/chat/completions", "model": "m", "messages": follow_up[:n]}
        for n in (0, 2, 3)
    ]
    (tmp_path / "old/run-1").mkdir(parents=True)
    write_conversations(tmp_path / "old/run-1/messages-in.jsonl", *logged)
    (tmp_path / "upper.py").write_text(UPPER)
    requests = sent(lab, tmp_path, tmp_path / "old", tmp_path / "upper.py")
    assert len(requests) == 3
    assert [each["content"] for each in requests[-1][-2:]] == ["A", "MORE"]


def test_atif_steps_become_requests_and_their_usage_sets_the_scale(lab, tmp_path):
    tool = {"tool_call_id": "c0", "function_name": "bash", "arguments": {"command": "ls"}}
    seen = {"results": [{"content": [{"type": "text", "text": "a"}]}]}
    steps = [
        {"source": "system", "message": "You fix bugs."},
        {"source": "user", "message": "Fix the bug."},
        {
            "source": "agent",
            "message": "",
            "tool_calls": [tool],
            "observation": seen,
            "metrics": {"prompt_tokens": 500, "completion_tokens": 7},
        },
        {
            "source": "agent",
            "message": "Done.",
            "metrics": {"prompt_tokens": 530, "completion_tokens": 2},
        },
    ]
    source = tmp_path / "t.json"
    source.write_text(
        json.dumps({"agent": {"name": "a", "model_name": "gpt-4o"}, "steps": steps}, indent=2)
    )
    expected = chat("a")
    expected[2]["content"] = ""
    assert sent(lab, tmp_path, source) == [expected[:2], expected]
    before = only(lab("replay", source, miners=["identity"])[1])["before"]
    assert (before["raw_tokens"], before["output_tokens"]) == (1030, 9)
    assert before["cost"] == pytest.approx((1030 * 2.5 + 9 * 10) / 1e6)


@pytest.mark.parametrize(("policy", "calls"), [("fail", 2), ("passthrough", 4)])
def test_a_fault_is_reported_and_never_counts_as_a_saving(lab, tmp_path, policy, calls):
    (tmp_path / "bad.py").write_text(miner_source("assert len(messages) != 2"))
    source = write_conversations(tmp_path / "in.jsonl", chat(*"abc"))
    code, report = lab("replay", source, miners=[tmp_path / "bad.py"], on_miner_error=policy)
    figures = only(report)
    assert (code, figures["calls"], [each["call"] for each in figures["faults"]]) == (1, calls, [2])
    assert figures["saved"] == {"raw_tokens": 0, "weighted_tokens": 0, "cost": None}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no model call"),
        ('{"messages": []}', "holds no model call"),
        ('{"messages": [{"role": "user", "content": "a"}]}\n{"mess', "in.jsonl:2: not valid JSON"),
        ('{"turns": []}', 'in.jsonl:1: expected "messages"'),
        ('{"messages": [{"role": "human"}]}', "in.jsonl:1: message 0 has the role 'human'"),
        ('{"agent": {}, "steps": [{"message": ""}]}', "ATIF trajectory: 'source' is missing"),
    ],
)
def test_bad_input_is_refused_with_its_place(lab, tmp_path, text, cause):
    (tmp_path / "in.jsonl").write_text(text)
    with pytest.raises(UsageError, match=cause):
        lab("replay", tmp_path / "in.jsonl", miners=["identity"])


def test_the_page_shows_each_cut_once_and_as_text(lab, tmp_path):
    outputs = ["<script>alert(1)</script>\n" + LONG[0], *LONG[1:]]
    source = write_conversations(
        tmp_path / "in.jsonl", {"id": "<b>\ud83d", "messages": chat(*outputs)}
    )
    lab("replay", source, miners=["mask", "identity"], html=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert page.count("u003cscript>alert(1)") == 1
    assert "<script>" not in page and "<b>" not in page
    assert page.count('"break":') == page.count("[[Omitted]]") == 4
    assert "nothing about the resolve rate" in page


def test_the_page_shows_a_fault_at_the_first_call(lab, tmp_path):
    (tmp_path / "bad.py").write_text(miner_source("1 / 0"))
    source = write_conversations(tmp_path / "in.jsonl", chat("a"))
    lab("replay", source, miners=[tmp_path / "bad.py"], html=tmp_path / "page.html")
    assert "ZeroDivisionError" in (tmp_path / "page.html").read_text()


def test_a_page_that_cannot_be_written_is_refused_before_the_replay(lab, tmp_path):
    source = write_conversations(tmp_path / "in.jsonl", chat("a"))
    with pytest.raises(UsageError, match=r"Cannot write .*page\.html: Not a directory"):
        lab(
            "replay",
            source,
            miners=["mask"],
            html=source / "page.html",
            output_dir=tmp_path / "out",
        )
    assert not (tmp_path / "out").exists()


def test_breaks_are_found_although_a_sub_agents_calls_come_between(lab, tmp_path):
    main, helper = chat(*LONG)[2:], chat("other")[2:]
    lists = [main[:20], helper, main[:22], helper, main[:24]]
    logged = [{"request_id": "0", "path": "/chat/completions", "messages": each} for each in lists]
    source = write_conversations(tmp_path / "messages-in.jsonl", *logged)
    breaks = only(lab("replay", source, miners=["mask"])[1])["breaks"]
    assert [each["call"] for each in breaks] == [3, 5]


def test_an_agents_own_fields_are_not_counted():
    counter = TokenCounter(len, "characters")
    assert counter.message(TASK | {"extra": {"content": "a raw reply"}}) == counter.message(TASK)
