"""What replay says of several miners: the cost of their cuts, their order, and a hold-out."""

import json
import re

import pytest

from soma_bench import UsageError
from soma_bench_lab._replay.hold_out import held_out_ids, sign_of_over_fitting
from soma_bench_lab._replay.plot import Axis, Plot
from soma_bench_lab._replay.replayer import Replayed
from soma_bench_lab._replay.standing import Standing, frontier, ranked
from soma_bench_lab._replay.tables import as_text

TRIM = """
KEEP = 5
def compress_messages(messages):
    for each in messages:
        if each["role"] == "tool":
            each["content"] = "\\n".join(each["content"].split("\\n")[:KEEP])
    return messages
"""
MARKUP = "</pre><script>alert(1)</script>"


def source_line(number):
    return f"    total_{number} = compute_share(values, {number}, '{MARKUP}')"


def edits_line(name, number):
    """A conversation that reads 100 lines, and then edits one of them."""
    edit = {"path": "a.py", "old_str": source_line(number), "new_str": "    pass"}
    steps = [
        ("bash", {"command": "cat a.py"}, "\n".join(map(source_line, range(100)))),
        ("edit", edit, "Done."),
    ]
    messages = [{"role": "user", "content": "Mend a.py."}]
    for index, (tool, arguments, output) in enumerate(steps):
        function = {"name": tool, "arguments": json.dumps(arguments)}
        call = {"id": f"c{index}", "type": "function", "function": function}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": f"c{index}", "content": output})
    return {"id": name, "messages": messages}


@pytest.fixture
def sweep(lab, tmp_path):
    def run(rows, values, **options):
        (tmp_path / "trim.py").write_text(TRIM)
        (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
        miners = [str(tmp_path / "trim.py")]
        return lab("replay", tmp_path / "in.jsonl", miners=miners, set=[values], **options)[1]

    return run


def standing(name, saved, cut):
    return Standing(name=name, saved=saved, uses=100, cut=cut)


def test_the_miner_that_saves_most_by_doing_harm_is_not_first():
    all_ = [
        standing("deletes", 0.9, 100),
        standing("idle", 0, 0),
        standing("at the limit", 0.2, 2),
        standing("over it", 0.1, 3),
        standing("failed", None, 0),
    ]
    assert [e.name for e in ranked(all_, 0.02)] == ["at the limit", "idle", "over it", "deletes"]
    assert [each.name for each in frontier(all_)] == ["idle", "at the limit", "deletes"]


def test_equal_miners_are_both_on_the_frontier():
    twins = [standing("a", 0.2, 1), standing("b", 0.2, 1)]
    assert frontier([*twins, standing("c", 0.2, 2), standing("d", 0.1, 1)]) == twins


def test_a_sweep_is_ranked_and_its_page_shows_each_case(sweep, tmp_path):
    page = tmp_path / "page.html"
    report = sweep([edits_line("early", 10), edits_line("late", 50)], "KEEP=90,5,60,20", html=page)
    assert [(m["needed_later"], m["rank"], m["on_frontier"]) for m in report["miners"]] == [
        ({"uses": 2, "cut": 0}, 2, False),
        ({"uses": 2, "cut": 2}, 4, True),
        ({"uses": 2, "cut": 0}, 1, True),
        ({"uses": 2, "cut": 1}, 3, True),
    ]
    (case,) = report["miners"][3]["conversations"][1]["cut_uses"]
    assert (case["call"], case["kind"], case["message"]) == (2, "edit", 2)
    assert [line.strip() for line in case["evidence"]] == [source_line(50).strip()]

    text = as_text(report)
    assert re.findall(r"(?m)^(trim\S+) .* (\d of 2) cut .*?([* ] \d)$", text) == [
        ("trim[KEEP=60]", "0 of 2", "* 1"),
        ("trim[KEEP=90]", "0 of 2", "  2"),
        ("trim[KEEP=20]", "1 of 2", "* 3"),
        ("trim[KEEP=5]", "2 of 2", "* 4"),
    ]
    assert text.count("First break") == 1
    assert "a warning sign, and not a resolve rate" in text

    html = page.read_text()
    assert html.count("What it relied on") == 3
    assert (html.count("<circle"), html.count('class="frontier"')) == (4, 3)
    assert "<script>" not in html


def test_a_choice_that_only_suits_the_tuning_conversations_is_shown_up(sweep):
    names = ["a", "b", "c"]
    (held,) = held_out_ids([Replayed(id=name) for name in names], 0.3)
    rows = [edits_line(name, 50 if name == held else 10) for name in names]
    report = sweep(rows, "KEEP=20,60", hold_out=0.3)
    ranking, chosen = report["ranking"], report["miners"][0]
    assert (ranking["order"][0], ranking["held_out"]) == ("trim[KEEP=20]", [held])
    assert chosen["tuning"]["needed_later"] == {"uses": 2, "cut": 0}
    assert chosen["held_out"]["needed_later"] == {"uses": 1, "cut": 1}
    assert ranking["over_fitted"] is True
    assert "trim[KEEP=20] looks over-fitted: it cuts 100.0% of their" in as_text(report)

    alike = sweep([edits_line(name, 10) for name in names], "KEEP=20,60", hold_out=0.3)
    assert alike["ranking"]["over_fitted"] is False


def test_a_miner_that_lost_for_its_harm_does_not_show_up_the_choice(sweep):
    names = ["a", "b", "c"]
    (held,) = held_out_ids([Replayed(id=name) for name in names], 0.3)
    rows = [edits_line(name, 10 if name == held else 50) for name in names]
    ranking = sweep(rows, "KEEP=20,60", hold_out=0.3)["ranking"]
    assert (ranking["order"][0], ranking["over_fitted"]) == ("trim[KEEP=60]", False)


def test_a_choice_is_over_fitted_if_an_equally_gentle_one_saves_more_there():
    tuning = [standing("a", 0.3, 0), standing("b", 0.2, 2)]
    held_out = [standing("a", 0.2, 0), standing("b", 0.3, 0)]
    assert sign_of_over_fitting(tuning, held_out, 0.02) == "b saves 30.0% there"


def test_a_miner_that_fails_only_on_what_is_held_out_has_no_rank(sweep):
    (held,) = held_out_ids([Replayed(id=name) for name in "ab"], 0.5)
    rows = [edits_line(name, 1) for name in "ab"]
    rows["ab".index(held)]["messages"][2]["content"] = [{"type": "text", "text": "no string"}]
    assert sweep(rows, "KEEP=5", hold_out=0.5)["ranking"]["order"] == []


def test_a_fault_that_variants_share_is_told_once(sweep):
    rows = [edits_line(name, 1) for name in "ab"]
    for row in rows:
        row["messages"][2]["content"] = [{"type": "text", "text": "no string"}]
    text = as_text(sweep(rows, "KEEP=5,6"))
    assert text.count("The miner raised") == 1
    assert "trim[KEEP=5], a, call 2 (first of 4)" in text


def test_a_first_place_that_saves_nothing_is_not_praised(sweep):
    text = as_text(sweep([edits_line("a", 50)], "KEEP=5,500"))
    assert "No miner that cuts at most 2% of what was needed later saves anything." in text


def test_a_point_too_near_a_better_one_has_no_number(sweep):
    plot = Plot.of(sweep([edits_line("a", 1)], "KEEP=6,5,90"))
    numbered = [each.miners[0]["name"] for each in plot.points if each.has_number]
    assert (len(plot.points), numbered) == (3, ["trim[KEEP=5]", "trim[KEEP=90]"])


def test_attempts_at_one_task_are_held_out_together():
    ids = [f"task{n}/copilot{again}" for n in range(10) for again in ("", "@2")]
    held = held_out_ids([Replayed(id=each, arm="baseline") for each in ids], 0.3)
    assert len(held) == 6
    assert len({each.split("/")[0] for each in held}) == 3


def test_a_sub_agent_or_second_attempt_in_a_log_is_held_out_with_its_task():
    parts = ("", "/sub-agent-1/sub-agent-2", "/agent-a1", "/subagents/agent-b2", "/attempt_1")
    held = held_out_ids([Replayed(id=f"p/task{n}{end}") for n in range(10) for end in parts], 0.3)
    assert (len(held), len({each.split("/")[1] for each in held})) == (15, 3)


def test_one_conversation_cannot_be_held_out(sweep):
    with pytest.raises(UsageError, match="two conversations"):
        sweep([edits_line("a", 1)], "KEEP=5", hold_out=0.5)


def test_a_miner_that_fails_has_no_rank_and_its_uses_are_unknown(lab, tmp_path):
    (tmp_path / "broken.py").write_text("def compress_messages(messages): raise ValueError")
    (tmp_path / "in.jsonl").write_text(json.dumps(edits_line("a", 1)))
    miners = [str(tmp_path / "broken.py"), "identity"]
    _, report = lab("replay", tmp_path / "in.jsonl", miners=miners, html=tmp_path / "page.html")
    assert [(m["rank"], m["uses_not_judged"]) for m in report["miners"]] == [(None, 1), (1, 0)]
    assert "0 of 1 cut, 1 unknown" in as_text(report)


@pytest.mark.parametrize("shares", [[0, 0], [-0.881, 0.37], [1], [0.0004], [-12.5, -3]])
def test_an_axis_holds_every_point(shares):
    axis = Axis.over(shares, 0, 100)
    assert all(0 <= axis.place(each) <= 100 for each in [0, *shares])
    assert 2 <= len(axis.ticks) <= 9
    assert all(len(label) < 8 for _, label in axis.ticks)
