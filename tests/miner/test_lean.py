"""What `lean` keeps and cuts, under each kind of agent."""

import copy
import importlib
import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from soma_bench_lab import _starter
from soma_bench_lab._check.competition import CompetitionRules
from soma_bench_miner._miners import lean
from support.miner import call, chat, result
from support.outputs import FORMS, outputs_after

# A function starts on lines 1, 11, 21 and so on.
CODE = [
    f"    total_{n} = compute(invoice, rate_{n}) + offset" if n % 10 else f"def bill_{n}(invoice):"
    for n in range(400)
]
THOUGHTS = [f"Maybe the cause is the rounding of item {n}, or maybe not." for n in range(60)]
FRAMES = [f'  File "/repo/ledger/step_{n}.py", line {n}, in run\n    step_{n}()' for n in range(9)]
REFERENCE = "Same response as in [[BLOCK 1]]."


def listing(first, last, code=CODE):
    return "\n".join(f"{n:6}\t{code[n - 1]}" for n in range(first, last + 1))


def results(*outputs):
    return outputs_after(lean, "chat", *outputs)


def reply(text, **fields):
    messages = [{"role": "assistant", "content": text, **fields}]
    return lean.compress_messages(messages)[0]["content"]


@pytest.mark.parametrize("form", FORMS)
def test_new_code_stays_and_repeated_code_is_cited(form):
    first, _, again = outputs_after(lean, form, listing(1, 300), "edited", listing(271, 320))
    assert all(line in first for line in CODE[:300]) and "[[BLOCK 1]]" in first
    assert f"source line 272 ~ source line 289 Omitted [[/Omitted]] {REFERENCE}" in again
    assert CODE[280] not in again and all(line in again for line in CODE[290:320])


@pytest.mark.parametrize("form", FORMS)
def test_output_that_is_asked_for_again_at_once_is_shown_whole(form):
    *_, cut, whole = outputs_after(lean, form, listing(1, 99), listing(5, 50), listing(5, 50))
    assert CODE[20] not in cut and all(line in whole for line in CODE[4:50])


def test_code_is_shown_again_when_its_numbers_are_new():
    edited = [*CODE[:30], "    fixed = True", *CODE[30:]]
    _, numbered, moved = results("\n".join(CODE[:60]), listing(1, 60), listing(1, 61, edited))
    assert all(line in numbered for line in CODE[:60])
    assert CODE[10] not in moved
    assert all(f"{n}\t{edited[n - 1]}" in moved for n in range(30, 62))


def test_a_function_that_has_changed_is_shown_in_one_piece():
    edited = [*CODE[:35], "    fixed = True", *CODE[36:80]]
    _, again = results("\n".join(CODE[:80]), "\n".join(edited))
    assert "\n".join(edited[30:40]) in again and again.count(REFERENCE) == 2


def test_a_few_equal_lines_of_other_code_stay():
    other = "\n".join([*CODE[100:120], *CODE[9:14], *CODE[120:140]])
    assert other in results("\n".join(CODE[:40]), other)[1]


def test_a_failure_that_comes_again_keeps_its_error():
    failure = "\n".join(["Traceback (most recent call last):", *FRAMES, "KeyError: 'rate'"])
    first, again = results(f"{failure}\nin 1 s", f"{failure}\nin 2 s")
    assert failure in first
    assert again == f"{REFERENCE}\nKeyError: 'rate'\nin 2 s"


def test_a_test_run_that_comes_again_still_says_what_failed():
    verdicts = ["=== test session starts ===", "___ test_b ___", "=== 1 failed, 2 passed ==="]
    log = "\n".join([*verdicts[:2], *FRAMES, verdicts[2]])
    assert results(log, "edited", log)[2].split("\n") == [*verdicts[:2], REFERENCE, verdicts[2]]


@pytest.mark.parametrize("miner", [lean, _starter])
@pytest.mark.parametrize("start", ["[File: /repo/bill.py]", "Traceback (most recent call last):"])
def test_swe_agents_output_is_shortened_and_keeps_its_prompt(miner, start):
    prompt = "(Open file: /repo/bill.py)\n(Current directory: /repo)\nbash-$"
    action = {"role": "assistant", "content": "```\nopen bill.py\n```"}
    shown = []
    for first in (1, 2):
        shown += [action, {"role": "user", "content": f"{start}\n{listing(first, 99)}\n{prompt}"}]
    sent = miner.compress_messages([dict(each) for each in shown])
    assert CODE[45] not in sent[3]["content"] and sent[3]["content"].endswith(prompt)
    assert not list(CompetitionRules().breaches(shown, sent))


def test_output_in_json_keeps_its_escapes():
    output = json.dumps({"returncode": 0, "output": "caf\xe9 \ud800"})
    assert results(output) == [output]


def test_a_long_log_keeps_its_failures_and_paths_and_each_frame_once():
    chatter = [f"loaded {word} from the store" for word in map(chr, range(0x4E00, 0x4F90))]
    passes = [f"tests/test_{n}.py::test_it \x1b[32mPASSED\x1b[0m" for n in range(300)]
    needed = ["E   AssertionError: 2 != 3", "wrote build/report.html", "E   KeyError: 'rate'"]
    start = "=" * 30 + " test session starts " + "=" * 30
    log = [start, *passes, *chatter, *FRAMES, *needed[:2], *FRAMES, needed[2], *chatter, "1 failed"]
    (short,) = results("\n".join(log))
    assert all(line in short for line in [*needed, *FRAMES, "1 failed"])
    assert short.count("step_5()") == 1 and short.count("PASSED") == 2 * lean.NOISE_LINES
    assert len(short) < 7000 and "\x1b" not in short


@pytest.mark.parametrize("tag", ["system-reminder", "warning"])
def test_the_notes_of_a_harness_stay_however_often_they_come(tag):
    note = "\n".join([f"\n<{tag}>", *THOUGHTS[:12], f"</{tag}>"])
    _, again = results(listing(1, 40) + note, listing(1, 41) + note)
    assert again.endswith(note) and REFERENCE in again


@pytest.mark.parametrize(
    "command",
    [
        "```bash\ncat <<EOF > notes.md\n```python\n{0}\n```\n{0}\nEOF\n```",
        "```\nedit 1:1\n{0}\n{{\n}}\nend_of_edit\n```",
        "<function=create>\n<parameter=text>\n{0}\n</parameter>\n</function>",
        "<execute_bash>\n{0}\n</execute_bash>",
    ],
)
def test_a_long_remark_keeps_its_ends_its_plan_and_its_command(command):
    command = command.format("\n".join(THOUGHTS))
    short = reply("\n".join([*THOUGHTS[:30], "1. Round once.", *THOUGHTS[30:], command]))
    remark = short.removesuffix(command)
    assert remark != short and THOUGHTS[20] not in remark
    assert all(line in remark for line in (THOUGHTS[0], "1. Round once.", THOUGHTS[-1]))


def test_a_remark_loses_quoted_code_and_keeps_a_draft():
    quote, draft = ("\n".join(["```python", *each, "```"]) for each in (CODE[:9], CODE[50:59]))
    later = call("c1") | {"content": f"I see:\n{quote}\nI might write:\n{draft}"}
    sent = lean.compress_messages([call("c0"), result("c0", listing(1, 20)), later])
    short = f"I see:\n[[Omitted]][[/Omitted]]\nI might write:\n{draft}"
    assert sent[2] == call("c1") | {"content": short}


def test_signed_replies_and_what_the_user_and_the_agent_tell_each_other_stay():
    text = "\n".join([*THOUGHTS, "```bash\nls\n```"])
    use = {"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": text}}
    thinking = {"type": "thinking", "thinking": text, "signature": "c2ln"}
    messages = [
        call("c") | {"content": "Let me look."},
        call("d") | {"content": text, "reasoning_details": [{"signature": "c2ln"}]},
        {"role": "assistant", "content": [thinking, {"type": "text", "text": text}, use]},
        {"role": "assistant", "content": text},
        {"role": "user", "content": text},
        {"role": "user", "content": text},
    ]
    assert lean.compress_messages(copy.deepcopy(messages)) == messages
    short, same = reply([{"type": "text", "text": text}, dict(use)])
    assert len(short["text"]) < len(text) / 2 and same == use


@pytest.mark.parametrize("role", ["assistant", "user", "tool", None])
def test_odd_messages_pass_through(role):
    parts = [None, "text", {}, {"text": 1}, {"type": "tool_result", "content": [3, {"text": None}]}]
    texts = ["", " \n", "\x1b[0m", "```", '{"chunk_id":"1","output":"\\u12"}']
    messages = [{"role": role, "content": each} for each in (None, 7, {}, parts, *texts)]
    assert lean.compress_messages(copy.deepcopy([{}, *messages])) == [{}, *messages]


PIECES = st.one_of(
    st.builds(lambda at, more: listing(at, at + more), st.integers(1, 40), st.integers(0, 40)),
    st.builds(lambda at: "\n".join(CODE[at : at + 20]), st.integers(0, 40)),
    st.sampled_from(["Traceback (most recent call last):", "```", "\n".join(FRAMES)]),
    st.builds(str.__mul__, st.text("ab1 =\n\r\t:`", max_size=20), st.integers(0, 60)),
)
TEXTS = st.lists(PIECES, max_size=4).map("\n".join)


@settings(max_examples=40)
@given(st.lists(st.tuples(TEXTS, TEXTS), max_size=5), st.integers(0, 10))
def test_it_never_changes_its_mind_and_keeps_the_rules(turns, seen):
    shown = chat(*(output for _, output in turns))[2:]
    for message, (remark, _) in zip(shown[::2], turns, strict=True):
        message["content"] = remark
    earlier = lean.compress_messages(copy.deepcopy(shown[:seen]))
    later = lean.compress_messages(copy.deepcopy(shown))
    assert later[:seen] == earlier
    assert importlib.reload(lean).compress_messages(copy.deepcopy(shown)) == later
    assert not list(CompetitionRules().breaches(shown, later))
    code = re.compile(r"total_\d+ = ")
    assert set(code.findall(str(later[1::2]))) == set(code.findall(str(shown[1::2])))


@pytest.mark.full
def test_on_long_real_conversations_it_saves_much_and_cuts_little_that_is_used(cli, shared):
    source = shared / "data/trajectories-long.jsonl"
    done = cli("miner", "replay", "lean", "--from", source, "--tokenizer", "none", "--json")
    (miner,) = done.json()["miners"]
    assert miner["saved"]["weighted_tokens"] >= 0.15 and miner["prefix_breaks"] == 0
    needed = miner["needed_later"]
    assert needed["uses"] > 50 and needed["cut"] <= 0.02 * needed["uses"]
