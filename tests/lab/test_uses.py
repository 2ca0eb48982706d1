"""Which actions rely on earlier output, and which miners have cut what they rely on."""

import json
import pickle
import re

import pytest

from soma_bench.steps import steps_of
from soma_bench.uses import UseFinder, as_cut, missing_evidence
from soma_bench_lab._sources.conversations import Request, requests_of
from soma_bench_lab._sources.samples import samples

RETURN = "    return round(price * (1 - rate))"
SOURCE = f'''import math

def net(price, rate):
    """The price after a discount."""
    if rate > 1:
        return None

{RETURN}
'''
LISTING = "\n".join(f"{n:6}\t{line}" for n, line in enumerate(SOURCE.splitlines(), 1))
PATCH = f"*** Begin Patch\n*** Update File: shop.py\n@@\n-{RETURN}\n+    return 0\n*** End Patch"
OLD = {"path": "shop.py", "old_str": RETURN, "new_str": "    return 0"}
FOUND = "./src/billing/rates.py:12:def lookup_rate(code):\n./src/billing/tax.py:3:class Levy:"


def call(arguments, number=1):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    function = {"name": "tool", "arguments": text}
    return {"role": "assistant", "tool_calls": [{"id": f"c{number}", "function": function}]}


def result(text, number=1):
    return {"role": "tool", "tool_call_id": f"c{number}", "content": text}


def history(output=LISTING, task="Fix shop.py in /repo."):
    read = call({"command": "cat -n shop.py"})
    return [{"role": "user", "content": task}, read, result(output)]


def uses(arguments, messages=None, **body):
    request = Request(wire="chat", messages=messages or history(), reply=call(arguments), body=body)
    return UseFinder().uses_in(2, request)


def shell(command):
    return {"command": command}


@pytest.mark.parametrize(
    "edit",
    [
        {"command": "str_replace", **OLD},
        {"file_path": "shop.py", "edits": [{"old_string": RETURN, "new_string": ""}]},
        {"path": "shop.py", "oldText": "price * (1 - rate)", "newText": "0"},
        {"search": RETURN.strip(), "replace": "return 0"},
        {"start_line": 8, "end_line": 8, "replacement_text": "    return 0"},
        {"path": "shop.py", "content": SOURCE.replace("> 1", ">= 1")},
        PATCH,
        f"await tools.apply_patch({json.dumps(PATCH)})",
        {"command": ["bash", "-lc", f"apply_patch <<'EOF'\n{PATCH}\nEOF"]},
        shell(f"git apply <<EOF\n--- a/shop.py\n+++ b/shop.py\n@@ -8 +8 @@\n-{RETURN}\n+ 0\nEOF"),
        shell(f"edit shop.py\n<<<<<<< SEARCH\n{RETURN}\n=======\n>>>>>>> REPLACE"),
        shell(r"sed -i 's/round(price \* (1 - rate))/0/' shop.py"),
        shell(r"cd /repo && sed -E -i.bak -e 's|^ +return round\(price.*|0|' shop.py"),
        shell(r"perl -pi -e 's/round\(price \*/(/' shop.py"),
        shell("sed -i '/return round(price/d' shop.py"),
        shell("sed -i 8d shop.py"),
        shell("edit 8:8\n    return 0\nend_of_edit"),
        shell(f"python - <<EOF\nold = '''{RETURN}\n'''\np.write_text(s.replace(old, ''))\nEOF"),
        shell("""python -c "print(s.replace('price * (1 - rate)', '0'))" """),
        shell(f"cat > shop.py <<EOF\ndef net(price):\n{RETURN}\nEOF"),
    ],
)
def test_an_edit_of_any_form_is_cut_with_its_line_and_only_then(edit):
    (use,) = uses(edit)
    assert (use.call, use.kind, use.message) == (2, "edit", 2)
    assert missing_evidence(use, history()) == ()
    assert missing_evidence(use, history("\n".join(LISTING.split("\n")[::-1]))) == ()
    cut = as_cut(use, history(LISTING.replace(RETURN, "")))
    assert cut.evidence
    assert all("price" in each for each in cut.evidence)
    assert pickle.loads(pickle.dumps(cut)) == cut


@pytest.mark.parametrize(
    ("output", "is_cut"),
    [
        (SOURCE, False),
        (LISTING.replace("\n", "\r\n"), False),
        (LISTING.replace("\t", ": "), False),
        (re.sub(r" +(\d+)\t", r"shop.py:\1:", LISTING), False),
        (LISTING.replace("round", "\x1b[31mround\x1b[0m"), False),
        (json.dumps({"output": LISTING}), False),
        (f"[[BLOCK 1]]{LISTING}[[/BLOCK 1]]", False),
        (LISTING.replace("    return", " return"), True),
        (LISTING.replace("    return round", "        return round"), True),
        (LISTING.replace("price * (", "price*("), True),
        (LISTING.replace("\n", " "), True),
        (LISTING.replace("     7\t\n", ""), True),
        (LISTING.replace("return None", ""), True),
        (LISTING.replace("- rate))", "- rate)) + 1"), True),
        (LISTING.replace(RETURN, f"[[Omitted]]{RETURN}[[/Omitted]]"), True),
    ],
)
def test_quoted_lines_must_be_there_as_the_file_has_them(output, is_cut):
    (use,) = uses(OLD | {"old_str": SOURCE[SOURCE.index("    if") :]})
    assert bool(missing_evidence(use, history(output))) == is_cut
    if not is_cut:
        assert uses(OLD, history(output))


def test_a_copy_anywhere_in_the_request_counts_as_kept():
    (use,) = uses(OLD)
    moved = [*history("Gone."), call(shell("cat shop.py"), 2), result(SOURCE, 2)]
    assert missing_evidence(use, moved) == ()
    assert missing_evidence(use, []) == (RETURN,)


def test_an_edit_by_number_needs_the_number_too():
    (use,) = uses(shell("sed -i 8d shop.py"))
    assert missing_evidence(use, history(SOURCE)) == (f"8: {RETURN.strip()}",)
    assert not uses(shell("sed -i 8d other.py"))


@pytest.mark.parametrize(
    ("arguments", "kind", "evidence"),
    [
        (shell("cat src/billing/rates.py"), "path", "src/billing/rates.py"),
        ({"file_path": "/repo/src/billing/rates.py"}, "path", "src/billing/rates.py"),
        (shell("grep -rn lookup_rate ."), "symbol", "lookup_rate"),
        ({"pattern": "rate|lookup_rate"}, "symbol", "lookup_rate"),
        ({"pattern": "class Levy"}, "symbol", "Levy"),
    ],
)
def test_a_name_that_only_output_showed_is_a_use(arguments, kind, evidence):
    (use,) = uses(arguments, history(FOUND))
    assert (use.kind, use.evidence) == (kind, (evidence,))
    assert missing_evidence(use, history("docs/rates.py has lookup_rates")) == (evidence,)


@pytest.mark.parametrize(
    ("output", "command", "evidence"),
    [
        ("a.py  b.py", "cat a.py", "a.py"),
        ("Makefile  x", "cat Makefile", "Makefile"),
        ("billing/", "cd billing && ls", "billing"),
        (r"C:\src\main.cs", r"type C:\src\main.cs", "main.cs"),
        ("def add(a, b):", "grep -rn 'def add' .", "add"),
        ("NameError: name 'frob' is not defined", "rg -n frob", "frob"),
        ("x = 1", "sed -i 's/x = 1/x = 2/' shop.py", "x = 1"),
        ("DEBUG = True", "editor shop.py --old_str 'DEBUG = True' --new_str ''", "DEBUG = True"),
        ("x = 1", "sed -i 's/x = 1/x = 2/' other.py", None),
        ("def status(order):", "git status", None),
        ("tests  src", "echo all tests pass", None),
    ],
)
def test_a_short_or_plain_name_counts_where_it_is_clearly_one(output, command, evidence):
    messages = history(output, task="Fix shop.py and other.py.")
    messages[1] = call(shell("ls; cat shop.py"))
    found = [use.evidence for use in uses(shell(command), messages)]
    assert found == ([(evidence,)] if evidence else [])


def test_an_edit_counts_though_the_agent_has_repeated_its_line_but_not_if_it_wrote_it():
    said = {"role": "assistant", "content": f"I suspect:\n{RETURN}"}
    (use,) = uses(OLD, [*history(), said])
    assert missing_evidence(use, history()) == ()
    assert missing_evidence(use, [*history("Gone."), said]) == (RETURN,)
    task, *reading = history()
    assert not uses(OLD, [task, said, *reading])


@pytest.mark.parametrize(
    "output",
    ["src/billing:\n  rates.py", "[[MACRO ¶1]]src/billing[[/MACRO ¶1]]\n¶1/rates.py"],
)
def test_a_path_may_be_kept_in_two_parts(output):
    (use,) = uses(shell("cat src/billing/rates.py"), history(FOUND))
    assert missing_evidence(use, history(output)) == ()


def test_what_someone_had_already_written_is_no_use():
    search = shell("grep lookup_rate /repo/src/billing/rates.py")
    both = "See lookup_rate in src/billing/rates.py under /repo."
    assert not uses(search, history(FOUND, task=both))
    assert not uses(search, history(FOUND), system=both)
    assert not uses(search, [*history(FOUND), call(search, 2), result("", 2)])


def test_a_name_that_the_agent_repeated_is_lost_only_with_its_own_text():
    said = {"role": "assistant", "content": "It is lookup_rate."}
    (use,) = uses(shell("grep lookup_rate src/billing/tax.py"), [*history(FOUND), said])
    only_path = history("src/billing/tax.py")
    assert missing_evidence(use, [*only_path, said]) == ()
    assert missing_evidence(use, only_path) == ("lookup_rate",)


@pytest.mark.parametrize(
    "arguments",
    [
        OLD | {"old_str": "        return None"},
        OLD | {"old_str": "    return a_line_never_shown"},
        shell("grep -n 'price' shop.py > /dev/null"),
        shell("sed -n '/rate > 1/,8p' shop.py"),
        shell("cat > try.py <<EOF\nimport math\nraise ValueError(isinstance)\nEOF"),
        {"command": "ls", "description": RETURN},
    ],
)
def test_keywords_common_words_and_chance_are_no_use(arguments):
    assert not uses(arguments, history(f"{LISTING}\nValueError isinstance /dev/null"))


def test_a_history_that_the_agent_rewrote_is_judged_as_it_then_stood():
    finder = UseFinder()
    search = call(shell("grep lookup_rate"), 2)
    repeated = [*history(FOUND), search, result("", 2)]
    counts = [
        len(finder.uses_in(1, Request(wire="chat", messages=messages, reply=search)))
        for messages in (history(FOUND), repeated, history("Cleared."), history(FOUND))
    ]
    assert counts == [1, 0, 0, 1]


@pytest.mark.parametrize("name", ["chat", "anthropic", "claude-code", "codex", "text-commands"])
def test_uses_are_found_and_judged_in_every_api(name):
    requests = list(next(each for each in samples() if each.id == name).requests)
    finder = UseFinder()
    use, *_ = (use for call in enumerate(requests, 1) for use in finder.uses_in(*call))
    asked = requests[use.call - 1].messages
    assert (use.kind, use.evidence) == ("path", ("ledger/invoice.py",))
    assert not missing_evidence(use, asked)
    assert missing_evidence(use, asked[:2]) == use.evidence


def test_on_real_recordings_keeping_all_cuts_none_and_deleting_output_cuts_all(shared):
    found = []
    for line in (shared / "data/trajectories.jsonl").read_text().splitlines():
        messages = json.loads(line)["messages"]
        emptied = [
            message | {"content": ""} if step.outputs else message
            for message, step in zip(messages, steps_of(messages), strict=True)
        ]
        finder = UseFinder()
        for number, request in enumerate(requests_of(messages, {}), 1):
            for use in finder.uses_in(number, request):
                found.append(use.kind)
                assert not missing_evidence(use, request.messages)
                assert missing_evidence(use, emptied[: len(request.messages)])
    assert found.count("edit") >= 20
    assert {"path", "symbol"} < set(found)
