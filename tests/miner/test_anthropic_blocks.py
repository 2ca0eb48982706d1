"""Every miner that we show or ship works on what Claude Code sends."""

import copy
import json

import pytest

from soma_bench.messages import shared_prefix
from soma_bench_lab import _starter
from soma_bench_miner._miners import batched_mask, mask, stable
from support.miner import call, guides_example, result

IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
MARK = {"cache_control": {"type": "ephemeral"}}
REMINDER = "\n\n<system-reminder>\n" + "A made-up note.\n" * 200 + "</system-reminder>"


def read(name, lines=400):
    """As Claude Code's Read numbers a file."""
    return "\n".join(f"{n}\t{name}_{n} = compute({n}, 'some text')" for n in range(1, lines + 1))


def text(words):
    return {"type": "text", "text": words}


def turn(number, *results, tool="Read", beside=()):
    """Each result is its content, or the fields of its block."""
    said = [{"type": "thinking", "thinking": read("thought"), "signature": "c2ln"}]
    answers = []
    for position, each in enumerate(results):
        call_id = f"t{number}.{position}"
        said.append({"type": "tool_use", "id": call_id, "name": tool, "input": {}})
        fields = each if isinstance(each, dict) else {"content": each}
        answers.append({"type": "tool_result", "tool_use_id": call_id, **fields})
    return [
        {"role": "assistant", "content": said},
        {"role": "user", "content": [*answers, *beside]},
    ]


# Enough later turns for the masks to reach the first.
LATER = [
    message
    for n in range(1, 30)
    for message in (
        {"role": "assistant", "content": f"Step {n}."},
        {"role": "user", "content": "Go on."},
    )
]


@pytest.fixture(params=["guide", "starter", "mask", "batched-mask", "stable"])
def mine(request):
    """What the miner makes of one old turn."""
    modules = {"starter": _starter, "mask": mask, "batched-mask": batched_mask, "stable": stable}
    names = {}
    if request.param == "guide":
        exec(guides_example(), names)
    else:
        names = vars(modules[request.param])
    return lambda old: names["compress_messages"](copy.deepcopy(old + LATER))[: len(old)]


def test_each_result_of_a_message_is_shortened_and_nothing_else_changes(mine):
    beside = [text("Observation: " + read("words")), IMAGE]
    results = [read("a"), [text(read("b")), IMAGE], {"content": read("c"), "is_error": True}, {}]
    asked = turn(0, *results, [IMAGE], beside=beside)
    reply, answer = mine(asked)
    plain, parts, failed, *others = answer["content"]
    for short in (plain["content"], parts["content"][0]["text"], failed["content"]):
        assert len(short) < len(read("a")) / 2
        assert " ~ source line " in short
    assert (parts["content"][1], failed["is_error"]) == (IMAGE, True)
    assert (reply, others) == (asked[0], asked[1]["content"][3:])


def test_a_result_becomes_the_same_in_both_apis(mine):
    in_chat = mine([call("c"), result("c", read("a"))])[1]["content"]
    assert mine(turn(0, read("a")))[1]["content"][0]["content"] == in_chat != read("a")


@pytest.mark.parametrize(
    "marked",
    [{"content": read("a"), **MARK}, {"content": [text(read("a")) | MARK]}],
    ids=["on the result", "on its text"],
)
def test_the_cache_mark_is_kept_and_changes_nothing(mine, marked):
    sent = mine(turn(0, marked))
    assert json.dumps(sent).count("cache_control") == 1
    assert shared_prefix(sent, mine(turn(0, read("a")))) == 2


def test_a_reminder_is_kept_whole(mine):
    short = mine(turn(0, read("a")))[1]["content"][0]["content"]
    appended = mine(turn(0, read("a") + REMINDER))[1]["content"][0]["content"]
    assert appended.endswith(REMINDER)
    assert len(appended) < len(short + REMINDER) + 10
    apart = mine(turn(0, [text(read("a")), text(REMINDER)]))[1]["content"][0]["content"]
    assert apart == [text(short), text(REMINDER)]


def test_no_result_is_left_blank(mine):
    (block,) = mine(turn(0, [text("test_it ... ok")]))[1]["content"]
    assert block["content"][0]["text"].strip()


def stable_results(*turns):
    sent = stable.compress_messages([message for each in turns for message in each])
    return [message["content"][0]["content"] for message in sent[1::2]]


def test_stable_knows_repeated_output_under_another_reminder():
    _, again = stable_results(turn(0, read("a", 40)), turn(1, read("a", 40) + REMINDER))
    assert again == "Same response as in [[BLOCK 1]]." + REMINDER


@pytest.mark.parametrize(
    ("tool", "output"),
    [
        ("Glob", "\n".join(f"app/migrations/{n:04}_of_the_schema.py" for n in range(100))),
        ("Grep", "\n".join(f"{7 * n}:    raise Refusal(reason_{n})" for n in range(1, 250))),
        ("Agent", "\n".join(f"Finding {n} is that the total is short." for n in range(150))),
    ],
    ids=["Glob", "Grep", "Agent"],
)
def test_stable_cuts_no_search_or_report_although_it_would_as_a_log(tool, output):
    assert output in stable_results(turn(0, output, tool=tool))[0]
    assert output not in stable_results(turn(0, output, tool="Bash"))[0]
    translated = call("c")
    translated["tool_calls"][0]["function"]["name"] = tool
    assert output in stable.compress_messages([translated, result("c", output)])[1]["content"]


def test_stable_keeps_the_exit_code_and_the_notice_that_bash_cut_the_output():
    half = [f"step {chr(0x4E00 + n)} of the build is done" for n in range(200)]
    notice = "... [20012 characters truncated] ..."
    output = "\n".join(["Exit code 2", *half, notice, *reversed(half)])
    (short,) = stable_results(turn(0, {"content": output, "is_error": True}, tool="Bash"))
    assert "Exit code 2" in short and notice in short and len(short) < len(output) / 2
