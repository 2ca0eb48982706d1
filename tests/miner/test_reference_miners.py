"""What the reference miners keep, and what they cut."""

import copy
import hashlib
import importlib
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from soma_bench_lab._check.competition import CompetitionRules
from soma_bench_miner._miners import batched_mask, mask, stable
from support.miner import REFERENCE, anthropic, chat, registry
from support.views import codex, escaped_turn, function_turn, mined, script_turn

CODE = [
    line
    for n in range(150)
    for line in (
        f"def f{n}(x):",
        *(f"    {v}{n} = compute(x, '{v}') + offset_{n}" for v in "abcdef"),
        "",
    )
]


def listing(first, last, code=CODE):
    return "\n".join(f"{n:6}\t{code[n - 1]}" for n in range(first, last + 1))


def results(miner, *outputs):
    return [each["content"] for each in miner.compress_messages(chat(*outputs)[2:])[1::2]]


def test_the_sources_are_those_that_stored_runs_have_hashed():
    """Before any edit, even of a comment, the old hash must join `earlier_versions`."""
    sources = {name: registry().miner(name).source for name in REFERENCE}
    assert {name: hashlib.sha256(text).hexdigest()[:12] for name, text in sources.items()} == {
        "identity": "7bc24e52e27d",
        "mask": "a00b67cc80be",
        "batched-mask": "e02fe0852f83",
        "stable": "47c7c82ca158",
        "lean": "cb22a6524194",
    }
    earlier = {digest[:12] for each in registry().miners for digest in each.earlier_versions}
    assert earlier == {
        "1a4b6c6f9fa9",
        "2884f68d2474",
        "1ee7e6782792",
        "b2bc00dd7029",
        "a620b9301619",
    }


def test_mask_omits_all_but_the_last_ten_turns():
    outputs = [listing(5, 40), "short", *["some output " * 20] * 11]
    cited = "[[Omitted]] source line 5 ~ source line 40 Omitted [[/Omitted]]"
    assert results(mask, *outputs) == [cited, "short", "[[Omitted]][[/Omitted]]", *outputs[3:]]


def test_batched_mask_seldom_changes_an_old_message():
    sent = [results(batched_mask, *["output " * 300] * turns) for turns in range(1, 101)]
    breaks = sum(new[:-1] != old for old, new in zip(sent, sent[1:], strict=False))  # noqa: RUF007
    assert 2 <= breaks <= 8
    assert sum("Omitted" in each for each in sent[-1]) > 60
    assert not any("Omitted" in each for texts in sent for each in texts[-10:])


@pytest.mark.parametrize("miner", [mask, batched_mask, stable])
def test_anthropic_results_are_treated_like_chat_ones(miner):
    outputs = [listing(n, n + 40) for n in range(1, 400, 10)]
    messages = miner.compress_messages(anthropic(*outputs)[1:])
    sent = [each["content"][0]["content"] for each in messages[1::2]]
    assert sent[:20] == results(miner, *outputs)[:20] != outputs[:20]


def test_stable_refers_to_repeated_output():
    first, _, again = results(stable, listing(1, 40), "edited", listing(1, 40))
    assert first.startswith("[[BLOCK 1]]\n1\tdef f0(x):\n2\t    a0 = ")
    assert again == "Same response as in [[BLOCK 1]]."


def test_stable_shows_only_what_changed_in_a_file_even_if_its_lines_moved():
    edited = [*CODE[:30], "    fixed = True", *CODE[30:]]
    _, again = results(stable, listing(1, 80), listing(1, 81, edited))
    assert f"30\t{CODE[29]}\n31\t    fixed = True\n32\t{CODE[30]}" in again
    assert (
        "source line 2 ~ source line 29 Omitted [[/Omitted]] Same response as in [[BLOCK 1]]."
        in again
    )
    assert len(again) < 500


def test_stable_outlines_a_long_file_and_shows_what_is_asked_for_again():
    whole = listing(1, len(CODE))
    outline, part, again = results(stable, whole, listing(801, 808), whole)
    assert len(outline) < len(whole) / 2
    assert all(f"def f{n}(x):" in outline for n in range(150))
    assert "a100 =" not in outline and "a100 =" in part
    assert all(line in outline + again for line in CODE)


def test_stable_keeps_the_failures_of_a_long_log():
    noise = [f"loaded {word} from the store" for word in map(chr, range(0x4E00, 0x4F90))]
    passes = [f"tests/test_{n}.py::test_it \x1b[32mPASSED\x1b[0m" for n in range(300)]
    log = [
        *noise[:200],
        "E   AssertionError: 2 != 3",
        *noise[200:],
        *passes,
        "1 failed, 300 passed",
    ]
    (short,) = results(stable, "\r\n".join(log))
    assert "E   AssertionError: 2 != 3" in short and "1 failed, 300 passed" in short
    assert len(short) < 3000 and "\x1b" not in short


def test_stable_cuts_docstrings_but_never_the_code_between_them():
    prose = [f"    Sentence {n} of the long explanation of this function." for n in range(40)]
    source = ["def f():", '    """Summary.', *prose, '    """', *CODE[:16]] * 2
    (short,) = results(stable, "\n".join(source))
    assert "Summary." in short and "Sentence 20" not in short
    assert short.count("\n".join(CODE[:15])) == 2


OUTPUTS = st.lists(
    st.one_of(
        st.builds(
            lambda first, more: listing(first, first + more),
            st.integers(1, 99),
            st.integers(0, 400),
        ),
        st.builds(
            lambda text, times: text * times,
            st.text("ab1 =\n\r\t:", max_size=30),
            st.integers(0, 300),
        ),
        st.builds(lambda first: "\n".join(CODE[first : first + 90]), st.integers(0, 99)),
    ),
    max_size=6,
)


@pytest.mark.full
@given(OUTPUTS, st.integers(0, 6))
def test_stable_never_changes_its_mind_and_keeps_the_rules(outputs, seen):
    earlier = results(stable, *outputs[:seen])
    later = results(stable, *outputs)
    assert later[:seen] == earlier
    assert results(importlib.reload(stable), *outputs) == later
    shown = chat(*outputs)[2:]
    returned = stable.compress_messages(copy.deepcopy(shown))
    assert not list(CompetitionRules().breaches(shown, returned))


@given(st.lists(st.tuples(st.integers(1, 200), st.integers(0, 150)), max_size=5))
def test_whatever_stable_refers_to_is_shown_in_that_block(views):
    sent = results(stable, *(listing(first, first + more) for first, more in views))
    blocks = dict(re.findall(r"(?s)\[\[BLOCK (\d+)\]\]\n(.*?)\[\[/BLOCK", "\n".join(sent)))
    reference = r"line (\d+) ~ source line (\d+) Omitted \S+ Same response as in \[\[BLOCK (\d+)"
    for first, last, label in re.findall(reference, "\n".join(sent)):
        assert all(line in blocks[label] for line in CODE[int(first) - 1 : int(last)])


@pytest.mark.parametrize("turn", [function_turn, script_turn, escaped_turn])
@pytest.mark.parametrize("miner", [mask, batched_mask, stable])
def test_codexs_output_is_cut_in_each_of_its_shapes(miner, turn):
    history = codex(*[listing(1, 200)] * 40, turn=turn)
    sent = mined(history, lambda messages: miner.compress_messages(copy.deepcopy(messages)))
    assert len(str(sent)) < len(str(history)) * 0.6
    for old, new in zip(history, sent, strict=True):
        assert old | {"output": None} == new | {"output": None}
        assert type(old.get("output")) is type(new.get("output"))


def test_stable_reads_output_that_is_quoted_in_json_as_it_reads_any():
    outputs = [listing(1, 400), "\x1b[32mok\x1b[0m é", listing(1, 400)]
    history = codex(*outputs, turn=escaped_turn)
    sent = mined(history, lambda messages: stable.compress_messages(copy.deepcopy(messages)))
    printed = [json.loads(each["output"][1]["text"]) for each in sent if "output" in each]
    assert [each["output"] for each in printed] == results(stable, *outputs)
    assert [each["exit_code"] for each in printed] == [0, 0, 0]
