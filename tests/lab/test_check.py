"""`miner check` catches each faulty miner by the right rule, and passes the sound ones."""

import pytest

from soma_bench_lab._check.competition import CompetitionRules
from soma_bench_miner import missing_imports
from support.miner import (
    CONTAINER,
    REFERENCE,
    anthropic,
    chat,
    miner_source,
    with_notes,
    write_conversations,
)


def on_results(statement, top=""):
    body = f"""
        for m in messages:
            if m["role"] == "tool" and isinstance(m["content"], str):
                text = m["content"]
                {statement}
    """
    return miner_source(body, top)


FAULTY = {
    "syntax error": ("load", "def compress_messages(:"),
    "misnamed": ("entry-point", "def compress(messages): return messages"),
    "async": ("signature", "async def compress_messages(messages): return messages"),
    "extra argument": ("signature", "def compress_messages(messages, budget): return messages"),
    "import on a rare path": ("imports", miner_source("if len(messages) > 999: import torch")),
    "import of a sibling": ("imports", miner_source("if not 1: __import__('helpers')")),
    "assumes text": ("exception", miner_source("[m['content'].strip() for m in messages]")),
    "exits": ("crash", miner_source("os._exit(1)", "import os")),
    "forgets to return": ("return-type", "def compress_messages(messages): messages.copy()"),
    "last three": ("pairing", miner_source("messages = messages[-3:]")),
    "null content": ("structure", on_results("m['content'] = None")),
    "hangs": ("time", miner_source("time.sleep(600)", "import time")),
    "random": (
        "determinism",
        on_results("m['content'] = text[: randrange(9999)]", "from random import randrange"),
    ),
    "set order": ("determinism", on_results("m['content'] = '\\n'.join(set(text.splitlines()))")),
    "doubles": ("growth", on_results("m['content'] = text + '\\n' + text")),
    "own marker": ("markers", on_results("m['content'] = text[:300] + '\\n[output truncated]'")),
    "hint": ("markers", on_results("m['content'] += ' Finish now.' * (len(text) > 999)")),
    "dangling reference": (
        "markers",
        on_results("m['content'] = 'Same response as in [[BLOCK 7]].'"),
    ),
    "drops a follow-up": (
        "instructions",
        miner_source(
            "messages = [m for m in messages if not str(m['content']).startswith('Two more')]"
        ),
    ),
    "adds a system prompt": (
        "instructions",
        miner_source("messages.append({'role': 'system', 'content': ''})"),
    ),
}
RISKY = {
    "prefix": miner_source(
        "for m in messages[:-4]:\n    if m['role'] == 'tool': m['content'] = ''"
    ),
    "fields": miner_source("for m in messages: m.pop('reasoning_content', None)"),
    "source-lines": on_results("m['content'] = text[:900] + text[900:][-900:]"),
    "imports": miner_source("", "try:\n    import torch\nexcept ImportError:\n    pass"),
}


def check(lab, tmp_path, source, **options):
    (tmp_path / "mine.py").write_text(source)
    return lab("check", file=tmp_path / "mine.py", **options)


def rules(report, severity):
    return {each["rule"] for each in report["findings"] if each["severity"] == severity}


@pytest.mark.parametrize("name", FAULTY)
def test_a_faulty_miner_is_caught_by_its_rule_alone(lab, tmp_path, name):
    rule, source = FAULTY[name]
    code, report = check(lab, tmp_path, source, miner_timeout=0.5 if rule == "time" else 30)
    assert (code, report["ok"], rules(report, "error")) == (1, False, {rule})


@pytest.mark.parametrize("rule", RISKY)
def test_a_risky_miner_passes_with_a_warning(lab, tmp_path, rule):
    code, report = check(lab, tmp_path, RISKY[rule])
    assert code == 0
    assert rule in rules(report, "warning")


@pytest.mark.parametrize(
    ("around", "is_fatal"),
    [
        ("if __name__ == '__main__':", []),
        ("if typing.TYPE_CHECKING:", []),
        ("if not TYPE_CHECKING:", [True]),
        ("with contextlib.suppress(ImportError):", [False]),
        ("with suppress(HTTPException):", [True]),
    ],
)
def test_an_import_is_an_error_only_where_it_could_stop_the_miner(around, is_fatal):
    found = missing_imports(f"{around}\n    import torch".encode())
    assert [each.is_fatal for each in found] == is_fatal


@pytest.mark.full
def test_a_slow_miner_is_warned_of(lab, tmp_path):
    source = write_conversations(tmp_path / "one.jsonl", chat())
    slow = miner_source("time.sleep(1.1)", "import time")
    (tmp_path / "mine.py").write_text(slow)
    code, report = lab("check", source, file=tmp_path / "mine.py", miner_timeout=3)
    assert (code, rules(report, "warning")) == (0, {"time"})


@pytest.mark.parametrize("name", REFERENCE)
@pytest.mark.parametrize("real", [False, True])
def test_the_reference_miners_pass(lab, request, name, real):
    source = request.getfixturevalue("shared") / "data/trajectories.jsonl" if real else None
    code, report = lab("check", source, file=name)
    assert code == 0
    assert rules(report, "warning") <= ({"prefix", "thinking"} if "mask" in name else set())


@pytest.mark.docker
def test_a_miner_can_be_checked_in_a_container(lab, tmp_path):
    source = write_conversations(tmp_path / "one.jsonl", chat("\n".join("abcdefghijklmnop")))
    (tmp_path / "mine.py").write_text(FAULTY["set order"][1])
    code, report = lab("check", source, file=tmp_path / "mine.py", **CONTAINER)
    assert (code, rules(report, "error")) == (1, {"determinism"})


def test_a_finding_gives_the_rule_the_message_and_an_excerpt(cli, tmp_path):
    (tmp_path / "mine.py").write_text(FAULTY["own marker"][1])
    write_conversations(tmp_path / "in.jsonl", {"id": "talk", "messages": chat("long " * 99)})
    done = cli("miner", "check", "mine.py", "--from", "in.jsonl")
    assert done.returncode == 1
    contract, _, competition = done.stdout.partition("Competition rules")
    assert "markers" not in contract
    for fact in ("error", "markers", "talk", "call 2", "message 3", "[output truncated]"):
        assert fact in competition


def test_the_starter_does_something_passes_and_is_never_written_over(cli, tmp_path):
    assert cli("miner", "new").returncode == 0
    report = cli("miner", "check", "my_miner.py", "--json").json()
    assert report["ok"] and report["changed"] and not report["findings"]
    (tmp_path / "my_miner.py").write_text("# my work")
    again = cli("miner", "new", "my_miner.py")
    assert again.returncode == 2 and "already exists" in again.stderr
    assert (tmp_path / "my_miner.py").read_text() == "# my work"


def findings_of(report, rule):
    return [each for each in report["findings"] if each["rule"] == rule]


def test_a_miner_that_would_do_nothing_on_the_network_is_told_so(lab, tmp_path):
    chat_only = on_results("m['content'] = text[:300]")
    code, report = check(lab, tmp_path, chat_only)
    (finding,) = findings_of(report, "anthropic")
    assert (code, finding["severity"]) == (0, "warning")
    assert "nothing on the SOMA network" in finding["cause"] and "tool_result" in finding["cause"]
    source = write_conversations(tmp_path / "in.jsonl", chat("long " * 99))
    _, report = lab("check", source, file=tmp_path / "mine.py")
    assert report["changed"] and not findings_of(report, "anthropic")


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("messages = messages[-2:]", "another order"),
        ("messages.insert(0, {'role': 'assistant', 'content': '[[CMP]]'})", "refuses"),
        ("messages.append({'role': 'user', 'content': '[[CMP]]'})", "refuses"),
    ],
)
def test_a_miner_is_told_where_the_network_would_misplace_notes(lab, tmp_path, body, says):
    source = write_conversations(tmp_path / "in.jsonl", with_notes(anthropic("a", "b", "c")))
    (tmp_path / "mine.py").write_text(miner_source(body))
    code, report = lab("check", source, file=tmp_path / "mine.py")
    assert code == 0
    assert says in findings_of(report, "placement")[-1]["cause"]


PATH = "/repo/ledger/invoice.py"
ALIAS = f"[[MACRO ¶1]]{PATH}[[/MACRO ¶1]]"


@pytest.mark.parametrize(
    ("first", "second", "severities"),
    [
        (f"Edited {ALIAS} twice", "Read ¶1 again", ["warning"]),
        (f"{ALIAS}\nEdited ¶1 twice", "Read ¶1 again", ["warning"]),
        (f"Edited {ALIAS} twice", "Read ¶1 again, then stop", ["warning", "error"]),
        (f"Edited {ALIAS} twice", "Read ¶2 again", ["warning", "error"]),
        ("Edited [[MACRO ¶1]]stop-now[[/MACRO ¶1]] twice", "Read", ["error"]),
    ],
)
def test_a_path_alias_is_a_warning_and_excuses_no_other_text(first, second, severities):
    shown = chat(f"Edited {PATH} twice", f"Read {PATH} again")[2:]
    found = CompetitionRules().breaches(shown, chat(first, second)[2:])
    assert [each.severity for each in found] == severities


def test_the_older_citation_is_answered_with_the_right_one():
    older = "[[CMP]] source line 1 ~ source line 9 Omitted [[/CMP]]"
    (finding,) = CompetitionRules().breaches(chat("code")[2:], chat(older)[2:])
    assert (finding.severity, finding.excerpt) == ("warning", older)
    assert "[[Omitted]] source line N ~ source line M Omitted [[/Omitted]]" in finding.cause


@pytest.mark.parametrize(
    "older",
    [
        "import sys\nif __name__ == '__main__':\n    assert sys.argv[-1] == 'assemble'",
        "import json, sys\nprint(json.load(sys.stdin) | {'estimatedTokens': 0})",
        "def compress_messages(messages, session): return {'baseMiner': {}}",
        "def handle_assemble(payload): return payload",
    ],
)
def test_a_miner_for_the_older_protocol_is_told_what_to_change(lab, tmp_path, older):
    code, report = check(lab, tmp_path, older)
    (finding,) = report["findings"]
    assert code == 1
    assert "older" in finding["cause"] and "compress_messages(messages)" in finding["cause"]
