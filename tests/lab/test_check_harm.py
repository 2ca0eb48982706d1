"""`miner check` finds edits that a provider refuses, or that keep the model from working."""

import copy
import functools
import json
import re

import pytest

from soma_bench_lab._check import fields, harm
from soma_bench_lab._check.competition import CompetitionRules
from soma_bench_lab._forwarded.session import Arrival, Passage, is_changed
from soma_bench_lab._sources.conversations import Request
from soma_bench_lab._sources.samples import samples
from support.miner import chat, miner_source, write_conversations


@functools.cache
def calls_of(name):
    """The first calls of a bundled sample, which hold all of its shapes."""
    conversation = next(each for each in samples() if each.id == name)
    return [request.messages for request in conversation.requests][:8]


def objects_in(value):
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for each in value:
            yield from objects_in(each)


def findings(name, edit):
    """What is found once `edit` has been applied to every object in the sample's messages."""
    found = set()
    for asked in calls_of(name):
        sent = copy.deepcopy(asked)
        for each in objects_in(sent):
            edit(each)
        for rule in (fields.lost_fields, harm.arguments, harm.errors):
            found |= {(each.rule, each.severity, each.cause) for each in rule(asked, sent)}
    return found


def changing(key, change):
    def edit(holder):
        if key in holder:
            holder[key] = change(holder[key])

    return edit


def in_output(change):
    def edit(holder):
        for key in ("content", "text", "output"):
            if isinstance(holder.get(key), str):
                holder[key] = change(holder[key])

    return edit


def without_blocks(kind):
    def change(content):
        return [b for b in content if b["type"] != kind] if isinstance(content, list) else content

    return changing("content", change)


@pytest.mark.parametrize(
    ("sample", "edit", "severity", "says"),
    [
        ("chat", lambda each: each.pop("extra_content", None), "error", "dropped a tool call's ex"),
        ("chat", changing("thought_signature", lambda text: text[:200]), "error", "altered a tool"),
        (
            "chat",
            changing("reasoning_details", lambda all: all[:1]),
            "error",
            "altered reasoning_d",
        ),
        ("chat", lambda each: each.pop("reasoning_details", None), "warning", "reasoning_details"),
        ("chat", changing("reasoning_content", str.upper), "warning", "altered reasoning_content"),
        ("chat", lambda each: each.pop("provider_specific_fields", None), "warning", "provider_"),
        ("chat", changing("id", str.upper), "warning", "tool call's id"),
        ("chat", changing("name", str.upper), "warning", "tool call's name"),
        ("anthropic", without_blocks("redacted_thinking"), "warning", "redacted_thinking"),
        ("anthropic", lambda each: each.pop("caller", None), "warning", "caller"),
        ("claude-code", without_blocks("thinking"), "warning", "thinking"),
        ("claude-code", lambda each: each.pop("is_error", None), "warning", "is_error"),
        ("codex", changing("encrypted_content", str.upper), "error", "encrypted_content"),
        ("codex", lambda each: each.pop("encrypted_content", None), "warning", "encrypted_content"),
        ("chat", changing("arguments", lambda text: "{}"), "error", "blanked the newest"),
        ("chat", changing("arguments", lambda text: '{"command": "..."}'), "error", "blanked"),
        ("chat", changing("arguments", lambda text: text[:500]), "error", "not a JSON object"),
        ("codex", changing("arguments", lambda text: '{"cmd": ""}'), "warning", "blanked a tool"),
        ("claude-code", changing("input", lambda old: {}), "error", "blanked the newest"),
        ("anthropic", changing("command", lambda text: text[:500]), "warning", "altered a tool"),
    ],
)
def test_the_samples_show_each_loss(sample, edit, severity, says):
    assert any(each[1] == severity and says in each[2] for each in findings(sample, edit))


@pytest.mark.parametrize("sample", ["chat", "anthropic", "claude-code", "codex", "text-commands"])
@pytest.mark.parametrize(
    ("pattern", "says"),
    [(r"(?m)^  File .*\n.*\n", "every frame"), (r"(?m)^.*Error.*", "every error message")],
)
def test_an_error_that_is_cut_on_first_sight_is_found_in_every_form(sample, pattern, says):
    ((rule, severity, cause),) = findings(sample, in_output(lambda text: re.sub(pattern, "", text)))
    assert (rule, severity) == ("errors", "warning") and says in cause


@pytest.mark.parametrize(
    "edit",
    [
        in_output(lambda text: re.sub(" +", " ", text.replace("/repo/", ""))),
        in_output(lambda text: re.sub(r"(?m)^  File .*read_(?!levy).*\n.*\n", "", text)),
        changing("arguments", lambda text: json.dumps(json.loads(text), separators=",:")),
    ],
)
def test_a_shorter_traceback_and_other_spacing_are_no_loss(edit):
    assert findings("chat", edit) == set()


@pytest.mark.parametrize("sample", ["chat", "codex"])
def test_a_whole_turn_may_go_with_its_fields_and_its_error(sample):
    asked = calls_of(sample)[-1]
    last = max(
        index
        for index, each in enumerate(asked)
        if each.get("type") == "reasoning" or "tool_calls" in each
    )
    for rule in (fields.lost_fields, harm.arguments, harm.errors):
        assert not list(rule(asked, asked[:2] + asked[last:]))


def test_a_reasoning_item_must_stay_with_its_reply():
    asked = calls_of("codex")[1]
    (finding,) = fields.lost_fields(asked, [m for m in asked if m["type"] != "reasoning"])
    assert asked[finding.message]["type"] == "reasoning"


CUT = "messages[-1:] = [m | {'content': 'a'} for m in messages[-1:]]"
STATEFUL = {
    "from the third call": f"S.append(1)\nif len(S) > 2: {CUT}",
    "only in a long run": f"S.append(1)\nif len(S) > 50: {CUT}",
    "every other call": f"S.append(1)\nif len(S) % 2 == 0: {CUT}",
    "on first sight": f"if messages not in S:\n    S.append(list(messages))\n    {CUT}",
    "fails out of turn": f"S.append(1)\nassert len(S) > len(messages) / 2\n{CUT}",
}
CACHE = "for m in messages[1::2]: m['content'] = S.setdefault(m['content'], m['content'][:1])"


@pytest.mark.parametrize("name", [*STATEFUL, "a cache"])
def test_state_is_found_unless_it_is_only_a_cache(lab, tmp_path, name):
    source = write_conversations(tmp_path / "in.jsonl", chat("a b", "a c", "a d", "a e"))
    miner = (
        miner_source(STATEFUL[name], "S = []")
        if name in STATEFUL
        else miner_source(CACHE, "S = {}")
    )
    (tmp_path / "mine.py").write_text(miner)
    code, report = lab("check", source, file=tmp_path / "mine.py")
    assert code == 0 and bool(report["changed"]) == ("long run" not in name)
    assert any(each["rule"] == "state" for each in report["findings"]) == (name in STATEFUL)


def test_the_command_applies_these_rules_to_its_samples(lab, tmp_path):
    body = """
        for m in messages:
            for call in m.get("tool_calls", ()):
                call.pop("extra_content", None)
                call["function"]["arguments"] = "{}"
            if m["role"] == "tool" and "Traceback" in m["content"]:
                m["content"] = "[[Omitted]][[/Omitted]]"
    """
    (tmp_path / "mine.py").write_text(miner_source(body))
    code, report = lab("check", file=tmp_path / "mine.py")
    assert code == 1
    assert {"fields", "arguments", "errors"} <= {each["rule"] for each in report["findings"]}


@pytest.mark.parametrize(
    ("marker", "right"),
    [
        ("[[CMP]] source line 1 ~ source line 9 [[/CMP]]", "source line M Omitted [[/Omitted]]"),
        ("[lines 1-9 omitted]", "source line M Omitted [[/Omitted]]"),
        ("[[Omitted]] source line 5 [[/Omitted]]", "[[CMP]] source line N [[/CMP]]"),
        ("Same as [[BLOCK 1]]", "Same response as in [[BLOCK X]]."),
        ("[output truncated]", "[[Omitted]][[/Omitted]]"),
    ],
)
def test_a_wrong_marker_is_answered_with_the_right_one(marker, right):
    (finding,) = CompetitionRules().breaches(chat("code")[2:], chat(marker)[2:])
    assert finding.severity == "error" and right in finding.cause


def test_a_call_that_a_proxy_adds_is_no_change_to_the_agents():
    request, other = (Request(wire="chat", messages=chat(text)) for text in ("long", "short"))

    def passage(*arrivals):
        return Passage(list(arrivals), b"", is_streamed=False, seconds=0)

    assert not is_changed(request, passage(Arrival(other, True), Arrival(request, False)))
    assert is_changed(request, passage(Arrival(other, False)))
