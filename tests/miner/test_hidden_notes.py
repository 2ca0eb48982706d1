"""Where an agent's `system` notes return under miners that drop, merge and add messages."""

import copy
import random
from itertools import pairwise

import pytest

from soma_bench.messages import outline, shared_prefix, unpaired
from soma_bench.protection import Protection
from support.miner import TASK, anthropic, call, result

SEEDS = range(25)


def note(turn):
    return {"role": "system", "content": f"note {turn}"}


def said(role, text):
    return {"role": role, "content": text}


def requests(seed):
    """Each call of a made-up attempt. Most turns end with a note, and all name their number."""
    chance = random.Random(seed)
    is_chat = seed % 2
    messages = [TASK, note(0)]
    yield list(messages)
    for turn in range(1, 10):
        ids = [f"id{turn}.{each}" for each in range(chance.randrange(4))]
        if not ids:
            messages += [said("assistant", f"turn {turn}"), said("user", f"output of turn {turn}")]
        elif is_chat:
            messages += [call(*ids), *(result(each, f"output of turn {turn}") for each in ids)]
        else:
            uses = [{"type": "tool_use", "id": each, "name": "Bash", "input": {}} for each in ids]
            answer = {"type": "tool_result", "content": f"output of turn {turn}"}
            answers = [answer | {"tool_use_id": each} for each in ids]
            messages += [said("assistant", uses), said("user", answers)]
        if chance.random() < 0.8:
            messages.append(note(turn))
        yield list(messages)


def number(message):
    """Of the turn that a note or an output belongs to."""
    text = str(message["content"]).replace("note ", "turn ")
    return int(text.rpartition("turn ")[2][0])


def flat(turns):
    return [message for turn in turns for message in turn]


def edited(turn):
    return eval(repr(turn).replace("output of", "cut from"))


def summary(turns):
    return [said("user", f"summary up to turn {number(turns[-1][-1])}")] if turns else []


def merged(turns):
    """One turn with all the calls and results, if each of these turns has some."""
    calls, results = [turn[0] for turn in turns], flat(turn[1:] for turn in turns)
    if not turns or not all(outline(each).call_ids for each in calls):
        return flat(turns)
    if "tool_calls" in calls[0]:
        return [call(*flat(outline(each).call_ids for each in calls)), *results]
    return [
        said(role, flat(each["content"] for each in side))
        for role, side in (("assistant", calls), ("user", results))
    ]


def whole_threes(turns):
    return len(turns) // 3 * 3


# Each takes the turns, and returns the messages.
MINERS = {
    "window": lambda turns: flat(turns[-2:]),
    "edited window": lambda turns: edited(flat(turns[-2:])),
    "window in steps": lambda turns: flat(turns[max(whole_threes(turns) - 2, 0) :]),
    "first and last": lambda turns: flat(turns[:1] + turns[1:][-2:]),
    "every other turn": lambda turns: edited(flat(turns[::2])),
    "summary": summary,
    "summary and window": lambda turns: summary(turns[:-2]) + flat(turns[-2:]),
    "summary in steps": lambda turns: (
        summary(turns[: whole_threes(turns)]) + flat(turns[whole_threes(turns) :])
    ),
    "a summary of each turn": lambda turns: flat(summary([turn]) for turn in turns),
    "merges all": merged,
    "merges in steps": lambda turns: (
        merged(turns[: whole_threes(turns)]) + flat(turns[whole_threes(turns) :])
    ),
    "a heading": lambda turns: [said("user", "heading"), *edited(flat(turns))],
    "a notice after each turn": lambda turns: flat([*t, said("user", "notice")] for t in turns),
    "a closing notice": lambda turns: [*edited(flat(turns)), said("user", "notice")],
}


def mined(messages, miner):
    """What the miner returns, and what is then sent."""
    protection = Protection.of(messages, "first-user")
    turns = []
    for message in copy.deepcopy(protection.shown):
        if message["role"] == "assistant":
            turns.append([])
        turns[-1].append(message)
    returned = miner(turns)
    return returned, protection.restore(returned)


@pytest.fixture(scope="module", params=MINERS)
def attempts(request):
    """For each seed and call: what was asked, what the miner returned, and what was sent."""
    miner = MINERS[request.param]
    return [[(asked, *mined(asked, miner)) for asked in requests(seed)] for seed in SEEDS]


def test_nothing_is_lost_or_reordered_and_no_call_is_parted_from_its_result(attempts):
    for asked, returned, sent in flat(attempts):
        hidden = [each for each in asked if each is TASK or each["role"] == "system"]
        assert [each for each in sent if each in hidden] == hidden
        assert [each for each in sent if each not in hidden] == returned
        assert sent[:2] == [TASK, note(0)]
        assert not list(unpaired(map(outline, sent)))


def test_an_old_note_never_comes_after_newer_output(attempts):
    for _, _, sent in flat(attempts):
        newest = 0
        for message in sent:
            if message["role"] == "system":
                assert number(message) >= newest, sent
            elif "turn " in str(message["content"]):
                newest = max(newest, number(message))


def test_the_newest_note_comes_after_all_output(attempts):
    for asked, _, sent in flat(attempts):
        if asked[-1]["role"] == "system":
            assert "turn " not in str(sent[sent.index(asked[-1]) :])


def test_the_prompt_cache_holds_wherever_the_miner_keeps_it(attempts):
    for calls in attempts:
        for (_, old, old_sent), (_, new, new_sent) in pairwise(calls):
            kept = shared_prefix(old, new)
            after_break = old_sent[shared_prefix(old_sent, new_sent) :]
            assert [each for each in after_break if each["role"] != "system"] == old[kept:]
            if kept == len(old):
                assert after_break == []


@pytest.mark.parametrize(
    "miner",
    [
        lambda turns: edited(flat(turns)),
        lambda turns: flat(turns[:3]),
        lambda turns: [said("assistant" if m is t[0] else "user", "?") for t in turns for m in t],
        MINERS["a closing notice"],
    ],
    ids=["edits", "drops the end", "rewrites all as text", "appends"],
)
def test_if_no_message_moves_each_note_has_its_old_index_as_on_the_network(miner):
    for asked in flat(map(requests, SEEDS)):
        returned, sent = mined(asked, miner)
        expected = list(returned)
        for index, message in enumerate(asked):
            if message is TASK or message["role"] == "system":
                expected.insert(index, message)
        assert sent == expected


def test_turns_that_are_alike_down_to_their_ids_are_told_apart():
    messages = [TASK, *flat([*anthropic("same")[1:], note(turn)] for turn in range(3))]
    protection = Protection.of(messages, "first-user")
    sent = protection.restore(protection.shown[-2:])
    assert sent == [TASK, note(0), note(1), *messages[-3:]]
