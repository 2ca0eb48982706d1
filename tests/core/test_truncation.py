"""A server that cuts prompts is noticed, and one that only forgets reasoning is not."""

import random

import pytest

from soma_bench import Usage
from soma_bench._proxy.truncation import TruncationWatch
from soma_bench.metering._figures import CallMeasurer
from soma_bench.recording import Call

WINDOW = 8192
NOTE = {"role": "user", "content": "No command is running. " * 4}


def is_stopped(count, seed, *, user_speaks_every):
    """Forty calls to a thinking model. `count` gets the tokens of each message that it sees."""
    chance, watch, measurer = random.Random(seed), TruncationWatch(), CallMeasurer()
    history, sizes, thoughts = [{"role": "user", "content": "task " * 2000}], [2500], 0
    for turn in range(1, 41):
        if turn % user_speaks_every == 0:
            thoughts = 0
        body = {"messages": [*history, NOTE]}
        thought = chance.randint(100, 2500)
        reply = {"role": "assistant", "content": f"Step {turn}."}
        usage = Usage(input_tokens=count([*sizes, thoughts]), output_tokens=thought, calls=1)
        fields = {"number": turn, "wire": "chat", "path": "", "started": ""}
        call = Call(**fields, request=body, sent=body, reply=reply, usage=usage)
        measurer.add(call)
        if watch.check(call, measurer.figures):
            return True
        output = "x" * chance.randint(300, 6000)
        history += [reply, {"role": "tool", "content": output}]
        sizes.append(round(len(output) / chance.uniform(2.5, 6)))
        thoughts += thought
    return False


def without_old_messages(sizes):
    while sum(sizes) > WINDOW and len(sizes) > 2:
        del sizes[1]
    return sum(sizes)


def up_to_the_window(sizes):
    return min(sum(sizes), WINDOW)


@pytest.mark.parametrize("count", [without_old_messages, up_to_the_window])
def test_truncation_is_noticed_with_a_thinking_model_and_a_note_after_each_step(count):
    assert all(is_stopped(count, seed, user_speaks_every=1) for seed in range(20))


@pytest.mark.parametrize("user_speaks_every", [1, 2, 7, 30])
def test_reasoning_that_leaves_the_prompt_is_no_truncation(user_speaks_every):
    assert not any(is_stopped(sum, seed, user_speaks_every=user_speaks_every) for seed in range(20))


def test_one_fall_without_a_cause_is_no_truncation():
    def count(sizes):
        return sum(sizes) - 9000 * (len(sizes) > 20)

    assert not any(is_stopped(count, seed, user_speaks_every=1) for seed in range(20))
