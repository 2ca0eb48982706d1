"""What a miner changed, found by content and alignment."""

import copy
import json
import random

import pytest

from soma_bench.changes import ChangeTracker, Numbering, Prompt
from soma_bench.changes._edits import edits_between
from soma_bench.recording import PrefixTracker


def user(text):
    return {"role": "user", "content": text}


def says(text):
    return {"role": "assistant", "content": text}


def asks(call_id, command="ls"):
    function = {"name": "bash", "arguments": json.dumps({"command": command})}
    return says("") | {"tool_calls": [{"id": call_id, "type": "function", "function": function}]}


def answer(call_id, text="out"):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def with_tools(turns):
    pairs = ((asks(f"c{n}", f"cat {n}.py"), answer(f"c{n}", f"file {n}")) for n in range(turns))
    return [user("task"), *(each for pair in pairs for each in pair)]


def in_text(outputs, command=lambda n: "make"):
    """An agent without tools, whose output comes as user messages."""
    pairs = ((says(f"```bash\n{command(n)}\n```"), user(out)) for n, out in enumerate(outputs))
    return [user("task"), *(each for pair in pairs for each in pair)]


def track(*calls, wire="chat"):
    """The tracker after these (asked, sent) calls, of which no two share an object."""
    tracker = ChangeTracker()
    for number, sides in enumerate(calls, 1):
        tracker.follow(number, *(Prompt(wire, copy.deepcopy(each)) for each in sides))
    return tracker


def found(asked, sent, wire="chat"):
    return [(each.message, each.kind) for each in track((asked, sent), wire=wire).changes]


def history(*calls):
    return [(each.call, each.message, each.kind) for each in track(*calls).changes]


def spans(change):
    return [span for text in change.texts for span in text.spans()]


@pytest.mark.parametrize("command", [lambda n: "make", lambda n: f"make {n}"])
@pytest.mark.parametrize("different_outputs", [1, 3, 40])
def test_masking_equal_user_messages_gives_just_those_edits(command, different_outputs):
    outputs = [f"output {n % different_outputs}" for n in range(35)]
    calls = []
    for turns in range(1, 36):
        masked = ["[[Omitted]]"] * max(turns - 3, 0) + outputs[:turns][-3:]
        calls.append((in_text(outputs[:turns], command), in_text(masked, command)))
    assert history(*calls) == [(n + 4, 2 * n + 2, "edited") for n in range(32)]


NOTES = [says("A summary of what happened."), user("Please carry on.")]


@pytest.mark.parametrize(
    "asked", [with_tools(4), in_text("abcd"), in_text("abcd", "cat {}".format)]
)
@pytest.mark.parametrize("place", [1, 3, 7])
def test_two_dropped_and_two_added_messages_are_no_edits(asked, place):
    sent = [asked[0], *asked[3:]]
    sent[place:place] = NOTES
    changes = found(asked, sent)
    assert sorted(kind for _, kind in changes) == ["added", "added", "removed", "removed"]
    assert [message for message, kind in changes if kind == "removed"] == [1, 2]


def test_an_edit_among_dropped_messages_keeps_the_agents_number_and_names_its_command():
    asked = with_tools(3)
    tracker = track((asked, [asked[0], *asked[3:6], answer("c2", "file")]))
    *removed, edit = tracker.changes
    assert [(each.message, each.source) for each in removed] == [(1, ""), (2, "cat 0.py")]
    assert (edit.id, edit.message, edit.source, edit.cut) == (2, 6, "cat 2.py", [" 2"])


def test_a_shortened_user_message_is_known_by_its_text_among_dropped_ones():
    outputs = [" ".join(f"{name}{n}" for n in range(30)) for name in "abc"]
    asked = in_text(outputs, lambda n: f"cat {n}")
    sent = [asked[0], user(outputs[1][:60] + " [cut]"), *asked[5:]]
    assert found(asked, sent) == [(1, "removed"), (2, "removed"), (3, "removed"), (4, "edited")]
    assert track((asked, sent)).changes[-1].source == "cat 1"


def test_a_miner_that_shortens_every_message_of_a_long_history_and_drops_some():
    texts = [" ".join(f"w{n}x{m}" for m in range(20)) for n in range(200)]
    asked = [(user, says)[n % 2](text) for n, text in enumerate(texts)]
    sent = [each | {"content": each["content"][:50]} for each in asked[10:]]
    assert found(asked, sent) == [(n, "removed" if n < 10 else "edited") for n in range(200)]


def test_merged_messages_are_not_taken_for_lost():
    asked = [user("task"), says("hm"), user("first output"), user("second output"), says("so")]
    merged = user("first output\nsecond output")
    changes = track((asked, [*asked[:2], merged, asked[4]])).changes
    edit, gone = sorted(changes, key=lambda each: each.kind)
    assert (edit.kind, gone.kind, gone.beside) == ("edited", "merged", edit.message)
    assert {edit.message, gone.message} == {2, 3} and edit.cut == gone.cut == []


def test_reordered_and_repeated_messages():
    asked = with_tools(4)
    changes = track((asked, [asked[0], *asked[3:], *asked[1:3]])).changes
    assert [(each.message, each.kind, each.beside, each.cut) for each in changes] == [
        (1, "moved", 8, []),
        (2, "moved", 1, []),
    ]
    assert found(asked, [*asked, asked[0]]) == [(9, "added")]
    swapped = [user("one"), user("two"), says("three")]
    assert [kind for _, kind in found(swapped, [swapped[1], swapped[0], swapped[2]])] == ["moved"]


def test_each_of_several_results_in_one_message_has_its_own_command():
    def message(*texts, **more):
        results = [
            {"type": "tool_result", "tool_use_id": name, "content": text, **more}
            for name, text in zip("ab", texts, strict=True)
        ]
        return user([*results, {"type": "text", "text": "a reminder"}])

    uses = [
        {"type": "tool_use", "id": "a", "name": "Bash", "input": {"command": "pytest"}},
        {"type": "tool_use", "id": "b", "name": "Read", "input": {"file_path": "/src/x.py"}},
    ]
    start = [user("task"), says(uses)]
    asked = [*start, message("failed", "code")]
    calls = [(asked, [*start, message(*texts)]) for texts in (("failed", "…"), ("…", "…"))]
    changes = track(*calls, wire="anthropic").changes
    assert [(each.call, each.message, each.source, each.cut) for each in changes] == [
        (1, 2, "Read /src/x.py", ["code"]),
        (2, 2, "pytest", ["failed"]),
    ]


def test_changed_arguments_reasoning_and_other_fields_are_shown():
    thinking = asks("1", "cat a.py b.py") | {"reasoning_content": "Let me see."}
    (change,) = track(([thinking], [asks("1", "cat a.py")])).changes
    assert [(text.before.kind, list(text.spans())) for text in change.texts] == [
        ("reasoning", [("cut", "Let me see.")]),
        ("call", [("kept", "command: cat a.py"), ("cut", " b.py")]),
    ]
    (change,) = track(([answer("1") | {"is_error": True}], [answer("1")])).changes
    assert change.texts[-1].before.kind == "fields" and "is_error" in "".join(change.cut)


def test_a_proxy_that_uses_another_api_is_compared_by_what_the_model_reads():
    items = [
        user("task"),
        {"type": "message", **says([{"type": "output_text", "text": "Looking."}])},
        {"type": "function_call", "call_id": "1", "name": "bash", "arguments": '{"command":"ls"}'},
        {"type": "function_call_output", "call_id": "1", "output": "a.py"},
    ]
    responses = Prompt.of("responses", {"instructions": "Be brief.", "input": items})
    system = {"role": "system", "content": "Be brief."}
    messages = [system, user("task"), asks("1") | {"content": "Looking."}, answer("1", "…")]
    for sides, number in [
        ((responses, Prompt("chat", messages)), 3),
        ((Prompt("chat", messages), responses), 3),
    ]:
        changes = ChangeTracker().follow(1, *sides).changes
        assert [(each.message, each.kind, each.source) for each in changes] == [
            (number, "edited", "ls")
        ]


def test_a_proxys_changes_to_the_tools_and_the_system_prompt_have_no_number():
    body = {"system": "Long rules.", "tools": [{"name": "a"}, {"name": "b"}], "messages": []}
    sent = body | {"system": "Short.", "tools": [{"name": "a"}]}
    now = ChangeTracker().follow(1, Prompt.of("anthropic", body), Prompt.of("anthropic", sent))
    assert [(each.message, each.role, each.kind) for each in now.changes] == [
        (None, "tools", "edited"),
        (None, "system", "edited"),
    ]


def test_each_turn_in_a_messages_fate_is_a_change_from_its_call_on():
    asked = [asks("1"), answer("1", "long")]
    texts = ("short", "short", "", "long", "long", "short")
    assert history(*((asked, [asks("1"), answer("1", text)]) for text in texts)) == [
        (1, 1, "edited"),
        (3, 1, "edited"),
        (4, 1, "restored"),
        (6, 1, "edited"),
    ]


def test_an_added_message_is_one_change_wherever_it_moves_until_it_is_withdrawn():
    notice, other = user("notice"), [user("a sub-agent's task")]
    calls = [(with_tools(n), [*with_tools(n), notice]) for n in (1, 2)]
    calls += [(other, other), (with_tools(3), with_tools(3))]
    assert history(*calls) == [(1, 3, "added"), (4, 3, "withdrawn")]


def test_a_moved_cache_mark_is_no_change():
    def marked(message):
        block = {"type": "text", "text": message["content"], "cache_control": {"type": "x"}}
        return message | {"content": [block]}

    long, short = answer("1", "long"), answer("1", "short")
    calls = ([long], [marked(short)]), ([marked(long), user("a")], [short, marked(user("a"))])
    assert history(*calls) == [(1, 0, "edited")]


def test_texts_are_redacted_before_their_cuts_are_measured():
    tracker = ChangeTracker(lambda text: text.replace("hunter2hunter2", "[KEY]"))
    asked = [asks("1", "echo hunter2hunter2"), answer("1", "hunter2hunter2\nnoise\nend")]
    sent = [asked[0], answer("1", "hunter2hunter2\nend")]
    (change,) = tracker.follow(1, Prompt("chat", asked), Prompt("chat", sent)).changes
    assert spans(change) == [("kept", "[KEY]\n"), ("cut", "noise\n"), ("kept", "end")]
    assert change.source == "echo [KEY]"


ASKED = with_tools(4)
CUT = [*ASKED[:6], answer("c2", "…"), *ASKED[7:]]
NOTE = user("note")


@pytest.mark.parametrize(
    ("earlier", "now", "message", "cause"),
    [
        (ASKED, CUT, 6, "was edited after"),
        (CUT, ASKED, 6, "was restored"),
        (CUT, [*ASKED[:6], answer("c2", ""), *ASKED[7:]], 6, "was edited again"),
        ([ASKED[0], *ASKED[3:]], [ASKED[0], *CUT[3:]], 6, "was edited after"),
        ([ASKED[0], *ASKED[3:]], [ASKED[0], *ASKED[5:]], 3, "was removed"),
        ([ASKED[0], *ASKED[5:]], [ASKED[0], *ASKED[3:]], 3, "was restored"),
        (ASKED, [*ASKED[:3], NOTE, *ASKED[3:]], 3, "was put ahead"),
        ([*ASKED[:3], NOTE, *ASKED[3:]], [*ASKED, NOTE], 3, "is the miner's own, and has moved"),
        ([*ASKED, NOTE], [*ASKED, user("new")], 9, "is the miner's own, and was rewritten"),
        (ASKED, [ASKED[0], *ASKED[7:], *ASKED[1:7]], 7, "was moved ahead"),
    ],
)
def test_a_cache_break_has_the_agents_number_and_a_cause(earlier, now, message, cause):
    tracker, prefixes = track((ASKED, earlier)), PrefixTracker()
    prefixes.follow(ASKED, earlier)
    assert Numbering().of_break(prefixes.follow(ASKED, now)) == message
    call = tracker.follow(2, Prompt("chat", ASKED), Prompt("chat", now), breaks_cache=True)
    assert call.cache_break.message == message and call.cache_break.cause.startswith(cause)


def marks(before, after):
    return [(before[start:end], added) for start, end, added in edits_between(before, after)]


@pytest.mark.parametrize("marker", ["\n[snip]\n", "\n\n[snip]\n\n"])
def test_what_is_left_of_a_line_is_kept_although_it_is_short_or_like_another(marker):
    text = "".join(f"a line with the number {n}\n\n}}\n" for n in range(40))
    for head, tail in [(60, 60), (59, 62), (57, 61), (60, 35)]:
        [(cut, added)] = marks(text, text[:head] + marker + text[-tail:])
        assert added.strip() == "[snip]" and cut.strip() == text[head:-tail].strip()


def test_lines_that_each_lose_a_part_are_not_matched_with_one_another():
    text = "if a:\n    if b:\n        pass\n    done()\ndone()\npass\n"
    stripped = "".join(line.lstrip(" ") for line in text.splitlines(keepends=True))
    assert marks(text, stripped) == [(" " * 4, ""), (" " * 8, ""), (" " * 4, "")]


def test_colour_codes_and_carriage_returns_are_cut_by_themselves():
    plain = "".join(f"test number {n} has passed\n" for n in range(5))
    text = plain.replace("passed\n", "\x1b[32mpassed\x1b[0m\r\n")
    cuts = [("\x1b[32m", ""), ("\x1b[0m\r", "")] * 5
    assert marks(text, f"[[1]]\n{plain}") == [("", "[[1]]\n"), *cuts]


def test_a_cut_is_marked_exactly_within_one_long_line():
    line = json.dumps([{"id": n, "name": f"item {n}"} for n in range(2500)])
    assert marks(line, f"{line[:500]}…{line[-500:]}") == [(line[500:-500], "…")]
    twice = f"{line[:500]}…{line[30_000:30_500]}…{line[-500:]}"
    assert marks(line, twice) == [(line[500:30_000], "…"), (line[30_500:-500], "…")]


def test_a_markers_words_are_not_taken_for_kept_text():
    text = "the lines of this file were not omitted\nand 2 more lines follow\n"
    assert marks(f"a\n{text}z", "a\n[2 lines omitted]\nz") == [(text[:-1], "[2 lines omitted]")]


def test_dropped_words_are_marked_one_by_one():
    cuts = marks("the cat sat on the mat all day", "cat sat on mat all day")
    assert [(cut.strip(), added) for cut, added in cuts] == [("the", ""), ("the", "")]


@pytest.mark.parametrize("unit", ["ok\n", "ok\nfail\n", "x", "0, 1, "])
def test_large_repetitive_texts_lose_only_what_was_cut(unit):
    """Comparing all with all would take hours here."""
    text = unit * 30_000
    cuts = marks(f"start {text}middle {text}end", f"begin {text[:6000]}[cut]{text[:6000]}stop")
    assert sum(len(added) for _, added in cuts) < (100 if unit != "x" else 13_000)


def test_edits_always_give_the_text_that_was_sent():
    chance = random.Random(0)
    pieces = ["a", "bb ", "\n", "\r\n", "line one\n", "😀", " ", "a much longer stretch "]
    for _ in range(400):
        old = chance.choices(pieces, k=chance.randrange(120))
        rate = chance.random()
        new = [chance.choice(["", "", *pieces]) if chance.random() < rate else x for x in old]
        before, after = "".join(old), "".join(new)
        rebuilt, position = "", 0
        for start, end, added in edits_between(before, after):
            assert position <= start <= end and (end > start or added)
            rebuilt, position = rebuilt + before[position:start] + added, end
        assert rebuilt + before[position:] == after
