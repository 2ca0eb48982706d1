"""What counts as a step, a re-read and a loop, whichever way an agent talks to its model."""

import json

import pytest
from attrs import evolve

from soma_bench import Result, StepCounts
from soma_bench.metering import count_steps
from support.compare import result
from support.talks import STYLES, numbered, talk

SOURCE = "".join(f"rate_{n} = lookup({n})\n" for n in range(1, 21))
READ = ("cat src/shop.py", SOURCE)
EDIT = ("sed -i s/lookup/find/ src/shop.py", "")
TESTS = ("pytest -q", "1 failed in 0.31s")


def part(first, last):
    return "".join(SOURCE.splitlines(keepends=True)[first - 1 : last])


def tool(name, **arguments):
    return {"tool": name, **arguments}


@pytest.mark.parametrize("style", STYLES)
def test_every_api_and_plain_text_give_the_same_counts(style):
    calls = talk([READ, TESTS, READ, EDIT, TESTS, TESTS, TESTS], style)
    assert count_steps(calls) == StepCounts(steps=8, re_reads=3, loops=1)


@pytest.mark.parametrize(
    "moves, count",
    [
        ([READ, ("sed -n 5,9p ./src/shop.py", part(5, 9))], 1),
        ([READ, ("cd src && nl -ba shop.py", numbered(SOURCE))], 1),
        ([READ, (tool("Read", file_path="/repo/src/shop.py"), numbered(SOURCE))], 1),
        ([("cat Makefile", SOURCE), ("head -3 Makefile", part(1, 3))], 1),
        ([READ, ("echo x > notes.txt", ""), READ], 1),
        ([TESTS, ("pytest -q", "1 failed in 0.47s")], 1),
        ([READ, (tool("Edit", file_path="src/shop.py"), "String to replace not found"), READ], 1),
        ([READ, ("python -c \"print(open('src/shop.py').read())\"", SOURCE)], 1),
        ([READ, ("python src/shop.py", "20 rates\n")], 0),
        ([READ, EDIT, READ], 0),
        ([TESTS, ("python -c 'open(name, mode).write(text)'", ""), TESTS], 0),
        ([READ, ("python - <<E\nopen('src/shop.py', 'w').write(x)\nE\npytest a.py", ""), READ], 0),
        ([READ, ("python fix.py", ""), ("cat src/shop.py", SOURCE + "more = 1\n")], 0),
        ([TESTS, EDIT, TESTS], 0),
        ([TESTS, ("git stash", "Saved"), TESTS], 0),
        ([READ, ("cat src/copy.py", SOURCE)], 0),
        ([("head -12 src/shop.py", part(1, 12)), ("tail -12 src/shop.py", part(9, 20))], 0),
        ([READ, ("grep -n rate_7 src/shop.py", "7:rate_7 = lookup(7)")], 0),
        ([("cd src", ""), ("cd src", "")], 0),
    ],
)
def test_a_re_read_fetches_what_was_shown_and_has_not_changed(moves, count):
    assert count_steps(talk(moves)).re_reads == count


@pytest.mark.parametrize(
    "moves, count",
    [
        ([TESTS] * 2, 0),
        ([TESTS] * 9, 1),
        ([READ, *[EDIT, TESTS] * 3], 1),
        ([*[TESTS] * 3, EDIT, *[READ] * 3], 2),
        ([("scroll_down", part(n, n + 1)) for n in range(1, 9, 2)], 0),
        ([move for n in range(4) for move in [(f"echo {n} > a.py", ""), TESTS]], 0),
    ],
)
def test_a_loop_is_the_same_actions_with_the_same_outputs_three_times(moves, count):
    assert count_steps(talk(moves)).loops == count


def test_retries_controls_and_a_miners_own_calls_are_no_steps():
    first, second, third = talk([READ, READ])
    others = [
        evolve(second, reply=None, status=500, error="down", relayed=False),
        evolve(second, error="The stream broke off."),
        evolve(second, control=True, relayed=False),
        evolve(second, by_miner=True),
    ]
    passed_through = evolve(second, miner="failed", error="The miner raised.")
    counts = count_steps([first, *others, passed_through, third])
    assert counts == StepCounts(steps=3, re_reads=1, loops=0)


def test_an_agent_that_shortens_its_history_or_renames_ids_is_still_followed():
    calls = []
    for call in talk([READ, TESTS, ("ls", "src"), READ]):
        recent = json.dumps(call.request["messages"][1:][-2:]).replace("call_", "call")
        calls.append(evolve(call, request={"messages": json.loads(recent)}))
    assert count_steps(calls) == StepCounts(steps=5, re_reads=1, loops=0)


def test_what_cannot_be_read_is_unknown_and_not_zero():
    said = {"role": "assistant", "content": "RUN cat a.py"}
    calls = [evolve(call, reply=said) for call in talk([READ, READ], "text")]
    assert count_steps(calls) == StepCounts(steps=3, re_reads=None, loops=None)
    assert count_steps([]) is None


def test_the_row_keeps_the_counts():
    counts = StepCounts(steps=3, re_reads=0, loops=None)
    row = result("a", "baseline", step_counts=counts).to_row()
    assert row["metadata"]["step_counts"] == {"steps": 3, "re_reads": 0, "loops": None}
    assert Result.from_row(row).step_counts == counts
