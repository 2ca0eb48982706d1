"""Where two attempts part, and which cuts are suspect. Innocent ones never are."""

import difflib

import pytest
from attrs import evolve

from soma_bench import Failure
from soma_bench_compare._report.calls import Conversation
from soma_bench_compare._why.pair import Side, explain
from soma_bench_compare._why.reading import course_of
from support.compare import result
from support.talks import STYLES, numbered, talk


def filler(name, lines=6):
    return "".join(f"{name} note {word} about nothing\n" for word in "abcdefghijkl"[:lines])


CODE = "import math\n\ndef fee(total):\n    return total * BASE_RATE\n\nRETRIES = 3\n"
FACT = "The fee must use EXPRESS_RATE from now on.\n"
DOCS = ("cat docs/fees.md", filler("early") + FACT + filler("late"))
LOG = ("cat build.log", filler("build", 12))
READ = ("cat shop.py", CODE)
FIX = ("sed -i s/BASE_RATE/EXPRESS_RATE/ shop.py", "")
GUESS = ("sed -i s/BASE_RATE/OTHER_RATE/ shop.py", "")


def patch(old, new):
    lines = (text.splitlines(keepends=True) for text in (CODE, CODE.replace(old, new)))
    return "".join(difflib.unified_diff(*lines, "a/shop.py", "b/shop.py"))


FIXED = patch("BASE_RATE", "EXPRESS_RATE")


def middles(output, age):
    lines = output.splitlines(keepends=True)
    return "".join([*lines[:2], "[cut]\n", *lines[-2:]]) if len(lines) > 8 else output


def older_than(limit):
    return lambda output, age: "[masked]" if age > limit and output else output


def side(moves, cut=None, diff="", solved=False, calls=None, fields=None, **how):
    calls = talk(moves, cut=cut, **how) if calls is None else calls
    conversation = Conversation(calls)
    course = course_of(calls, conversation.tracker, conversation.held, diff)
    row = result("task", "miner" if cut else "baseline", solved, **fields or {})
    return Side(result=row, course=course, is_whole=bool(calls), counts=None)


def suspects(solved, unsolved):
    """The command of each, best first, with its kinds of evidence."""
    cuts = {cut.index: cut for turn in unsolved.course.turns for cut in turn.cuts}
    return [
        (cuts[lead.change].source.action.title, *(each.kind for each in lead.evidence))
        for lead in explain(solved, unsolved).suspects
    ]


@pytest.mark.parametrize("style", STYLES)
def test_the_cut_that_hid_the_solutions_value_is_the_only_suspect(style):
    solved = side([LOG, DOCS, READ, FIX], diff=FIXED, style=style)
    unsolved = side([LOG, DOCS, READ, GUESS], middles, style=style)
    assert suspects(solved, unsolved) == [("cat docs/fees.md", "value")]
    found = explain(solved, unsolved)
    assert found.suspects[0].evidence[0].quotes == [FACT.strip()]
    assert (found.parting.place, found.parting.by_a_cut) == (1, True)
    assert found.parting.place_of_actions == 3


@pytest.mark.parametrize(
    "said, old, new",
    [
        ("Retries must be 7.", "= 3", "= 7"),
        ("Try it 4711 times.", "= 3", "= 4711"),
        ("The answer is 42.", "= 3", "= 42"),
        ("Go on forever if you can.", "= 3", "= forever"),
        ("Call it no limit here.", "= 3", '= "no limit"'),
    ],
)
def test_values_of_every_kind_are_found_and_not_in_texts_that_only_count(said, old, new):
    docs = ("cat docs/fees.md", f"{filler('a')}{said}\n{filler('b')}")
    counting = (
        "seq 50; seq 4701 4720",
        "".join(f"{n}\n" for n in [*range(50), *range(4701, 4721)]),
    )
    listing = ("cat -n other.txt", numbered(filler("other", 12) * 4))
    start = [counting, listing, docs, READ, ("pytest", "7 failed, 42 passed")]
    solved = side([*start, (f"sed -i 's/{old}/{new}/' shop.py", "")], diff=patch(old, new))
    assert suspects(solved, side([*start, GUESS], middles)) == [("cat docs/fees.md", "value")]


@pytest.mark.parametrize(
    "said, new, kind",
    [
        ("重试次数是四十二次。", "四十二次", "value"),
        ("Try 8,731 times.", "8731", "like"),
        ("Wait for 30s each time.", "30", "like"),
        ("Retries are twice the eight workers.", "16", "like"),
    ],
)
def test_a_value_that_the_cut_text_has_in_another_form_still_gives_a_lead(said, new, kind):
    start = [LOG, ("cat docs/fees.md", f"{filler('a')}{said}\n{filler('b')}"), READ]
    solved = side([*start, (f"sed -i s/3/{new}/ shop.py", "")], diff=patch("3", new))
    assert suspects(solved, side([*start, GUESS], middles)) == [("cat docs/fees.md", kind)]


def test_words_that_several_cut_lines_have_are_no_lead():
    log = ("cat build.log", "".join(f"job {each} had no retries\n" for each in "abcdefghijkl"))
    solved = side([log, READ, ("sed -i s/3/16/ shop.py", "")], diff=patch("3", "16"))
    assert suspects(solved, side([log, READ, GUESS], middles)) == []


def test_the_quote_of_a_very_long_line_shows_the_value():
    start = [("cat fees.json", f"{'[1, 2], ' * 200}EXPRESS_RATE{', [3, 4]' * 200}"), READ]
    unsolved = side([*start, GUESS], lambda output, age: output[:100])
    [lead] = explain(side([*start, FIX], diff=FIXED), unsolved).suspects
    assert "EXPRESS_RATE" in lead.evidence[0].quotes[0]


def test_text_that_the_model_could_still_see_elsewhere_is_not_lost():
    start = [DOCS, ("grep -r EXPRESS docs", f"docs/fees.md:{FACT}"), READ]
    found = explain(side([*start, FIX], diff=FIXED), side([*start, GUESS], middles))
    assert found.suspects == [] and found.notes[0].startswith("No cut is suspect: none")

    told = {"prompt": "Use EXPRESS_RATE."}
    solved = side([DOCS, READ, FIX], diff=FIXED, **told)
    assert suspects(solved, side([DOCS, READ, GUESS], middles, **told)) == []


def test_a_message_that_was_dropped_whole_is_suspect_too():
    calls = talk([LOG, DOCS, READ, GUESS], cut=middles)
    for n in (3, 4):
        asked = calls[n].request["messages"]
        calls[n] = evolve(calls[n], sent={"messages": [asked[0], *asked[5:]]})
    solved = side([LOG, DOCS, READ, FIX], diff=FIXED)
    assert suspects(solved, side([], middles, calls=calls)) == [("cat docs/fees.md", "value")]


def test_a_cut_after_the_wrong_edit_is_innocent_and_one_before_it_is_not():
    solved = side([DOCS, READ, FIX, LOG, LOG], diff=FIXED)
    moves = [DOCS, READ, GUESS, LOG, LOG]
    assert suspects(solved, side(moves, older_than(1))) == []
    assert suspects(solved, side(moves, older_than(0))) == [("cat docs/fees.md", "value")]


def test_lines_that_the_solution_changes_count_only_in_their_own_file():
    twin = ("cat copy.py", CODE)
    fix = ("sed -i 's/total . BASE/abs(total) * BASE/' shop.py", "")
    solved = side([twin, READ, LOG, fix], diff=patch("total *", "abs(total) *"))
    [(source, *kinds)] = suspects(solved, side([twin, READ, LOG], older_than(0)))
    assert source == "cat shop.py" and {"changed", "context"} <= set(kinds)


def test_a_cut_that_hid_where_to_look_next_is_suspect():
    listing = ("ls docs", f"{filler('a')}express_fees.md\n{filler('b')}")
    solved = side([listing, ("cat docs/express_fees.md", FACT), READ, FIX], diff=FIXED)
    assert suspects(solved, side([listing, READ, GUESS], middles)) == [("ls docs", "next")]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    "again",
    [
        DOCS,
        ("sed -n 6,8p docs/fees.md", filler("early")[-27:] + FACT),
        ("grep -rn must .", f"./docs/fees.md:7:{FACT}"),
    ],
)
def test_a_cut_whose_text_the_agent_fetched_again_is_suspect(style, again):
    solved = side([LOG, DOCS], style=style)
    unsolved = side([LOG, DOCS, again], middles, style=style)
    assert suspects(solved, unsolved) == [("cat docs/fees.md", "asked_again")]


def test_an_agent_in_a_loop_asks_again_for_each_cut_once():
    looping = side([DOCS] * 20, middles)
    assert len({each.cut for each in looping.asked_again}) == len(looping.asked_again) == 19


FAILURES = ("pytest", filler("test", 12))


@pytest.mark.parametrize(
    "moves, cut",
    [
        ([DOCS, DOCS, LOG, FAILURES], older_than(1)),  # before the cut took effect
        ([DOCS, ("head -2 docs/fees.md", filler("early", 2))], middles),  # only what was kept
        ([DOCS, ("cat docs/copy.md", DOCS[1])], middles),
        ([("sed -n 1,12p a.py", LOG[1]), ("sed -n 101,112p a.py", LOG[1])], middles),
        ([FAILURES, GUESS, FAILURES], middles),
        ([DOCS, ("echo x >> docs/fees.md", ""), (DOCS[0], DOCS[1] + "x\n")], middles),
    ],
)
def test_other_repeats_are_not_asking_again(moves, cut):
    assert suspects(side([READ]), side(moves, cut)) == []


def test_a_secret_that_only_the_report_redacts_hides_no_asking_again():
    docs = (DOCS[0], f"key hunter2\n{DOCS[1]}")
    calls = talk([docs, docs], cut=middles)
    conversation = Conversation(calls, lambda text: text.replace("hunter2", "[redacted]"))
    course = course_of(calls, conversation.tracker, conversation.held, "")
    unsolved = evolve(side([], middles), course=course)
    assert suspects(side([docs]), unsolved) == [("cat docs/fees.md", "asked_again")]


def test_a_re_read_that_the_solved_attempt_made_too_is_listed_apart():
    found = explain(side([LOG, READ, LOG]), side([LOG, READ, LOG], middles))
    assert found.suspects == [] and len(found.harmless[False]) == 1


def test_the_cut_with_most_evidence_comes_first():
    solved = side([LOG, DOCS, READ, FIX], diff=FIXED)
    unsolved = side([LOG, LOG, DOCS, READ, GUESS], middles)
    expected = [("cat docs/fees.md", "value"), ("cat build.log", "asked_again")]
    assert suspects(solved, unsolved) == expected


def noisy(folder, clock, seconds):
    return [
        ("pwd", f"/var/tmp/soma-local-{folder}/{folder[::-1]}/repo"),
        (f"ls  -l /tmp/tmp{folder}", f"-rw-r--r-- 1 me me 12 Mar  3 {clock} shop.py"),
        (
            "pytest",
            f"<Shop at 0x7f{seconds}a2b3c>\n2026-03-03T{clock}:07Z 1 failed in 0.{seconds}s",
        ),
    ]


@pytest.mark.parametrize("style", STYLES)
def test_ids_temporary_paths_clocks_and_wording_are_no_parting(style):
    solved = side([*noisy("a1b2c3d4", "10:15", 31), FIX], style=style)
    how = {"style": style, "said": "Let me see.", "ids": "toolu_x"}
    unsolved = side([*noisy("zz_9k2mq", "11:02", 78), GUESS, LOG, READ], older_than(3), **how)
    found = explain(solved, unsolved)
    assert found.parting.place == 3
    assert "call 4" in found.on_parting and "No cut explains the parting" in found.on_parting


def test_another_output_of_the_same_action_is_a_parting_that_no_cut_explains():
    found = explain(side([("pytest", "1 failed")]), side([("pytest", "2 failed")], middles))
    assert "own output differs. No cut explains" in found.on_parting


def test_it_says_why_it_has_no_suspect():
    solved = side([DOCS, READ, FIX], diff=FIXED)

    def notes(unsolved):
        found = explain(solved, unsolved)
        assert found.suspects == []
        return " ".join(found.notes)

    crash = {"failure": Failure("miner", "run", "It raised.")}
    assert "miner itself failed" in notes(side([DOCS], middles, fields=crash))
    assert "missing or not whole" in notes(side([], middles, calls=[]))
    assert "same patch" in notes(side([DOCS, READ, GUESS], middles, diff=FIXED))
    assert "had no miner" in notes(side([READ, GUESS]))
    assert "changed nothing" in notes(side([READ, GUESS], middles))
    passed_on = [evolve(call, miner="failed", error="It raised.") for call in talk([READ])]
    assert "failed in 2 calls" in notes(side([], middles, calls=passed_on))
