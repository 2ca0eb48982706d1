"""Why a task was lost, from the installed command to Chromium. The model needs what is cut."""

import json
import re
import shlex
import shutil
from collections import Counter

import pytest
from attrs import evolve
from playwright.sync_api import expect

from soma_bench import Evaluation, Score, load_run
from soma_bench.testing import TINY_AGENT, Say, ScriptedModel, Shell, by_prompt
from soma_bench_compare import scorecard
from support import rows
from support.compare import report, run_in
from support.core import POST, python_agent, run_args

pytestmark = pytest.mark.full

MINER = """
def compress_messages(messages, path=None, metadata=None):
    def cut(text):
        lines = text.split("\\n")
        return "\\n".join([*lines[:3], "[cut]", *lines[-3:]]) if len(lines) > 12 else text

    old = len(messages) - 2
    is_cut = [n < old and m["role"] == "tool" for n, m in enumerate(messages)]
    return [m | {"content": cut(m["content"])} if c else m for m, c in zip(messages, is_cut)]
"""
FACT = "The limit is 8731 <b>requests</b>."
MESSAGES_AGENT = """
import subprocess, sys
messages = [{"role": "user", "content": sys.argv[-1]}]
tools = [{"name": "Bash", "input_schema": {"type": "object"}}]
request = {"model": "x", "max_tokens": 99, "system": "Hi.", "tools": tools, "messages": messages}
while (reply := json.load(call("/v1/messages", request)))["stop_reason"] == "tool_use":
    use = reply["content"][-1]
    output = subprocess.getoutput(use["input"]["command"])
    result = {"type": "tool_result", "tool_use_id": use["id"], "content": output}
    messages.append({"role": "assistant", "content": reply["content"]})
    messages.append({"role": "user", "content": [result]})
"""
LOOKS = ["pwd; date", "cat build.log", "cat docs.md", "cat config.py", "cat notes.txt"]


def page_of(name):
    return "".join(f"{name} has a line {letter}\n" for letter in "abcdefghij")


def needs_the_limit(talk):
    """Without it in sight, it reads the file once more. It loses sight of it again, and guesses."""
    if talk.turn < len(LOOKS):
        return Shell(LOOKS[talk.turn])
    done = " ".join(str(each.get("tool_calls")) for each in talk.messages)
    if "sed -i" in done:
        return Say()
    if limit := re.search(r"limit is (\d+)", "".join(talk.tool_results)):
        if talk.turn == len(LOOKS):
            return Shell(f"sed -i s/100/{limit[1]}/ config.py")
        return Shell("ls")
    if talk.turn == len(LOOKS):
        return Shell("head -n 20 docs.md")
    return Shell("sed -i s/100/500/ config.py")


def is_misled(talk):
    """It goes wrong only if it can see the whole log."""
    if talk.turn < 2:
        return Shell(["cat build.log", "ls"][talk.turn])
    if talk.turn == 2 and "[cut]" in talk.tool_results[0]:
        return Shell("sed -i s/100/8731/ config.py")
    return Say()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("why")
    files = {
        "config.py": "LIMIT = 100\n",
        "docs.md": f"{page_of('Its start')}{FACT}\n{page_of('Its end')}",
        "build.log": page_of("The log") * 2,
        "notes.txt": "\x1b[32mIn green\x1b[0m\n" + page_of("A note") * 2,
    }
    for name in ("lost", "gained"):
        repo = folder / "tasks" / name / "repo"
        repo.mkdir(parents=True)
        for file, text in files.items():
            (repo / file).write_text(text)
        task = {"instruction": f"It is {name}.", "checks": [["grep", "-q", "8731", "config.py"]]}
        (repo.parent / "task.yaml").write_text(json.dumps(task))
    (folder / "middles.py").write_text(MINER)
    command = ["run", "--backend", "command", "--command", shlex.join(TINY_AGENT), "--baseline"]
    command += ["--miner", "middles.py", "--tasks", "tasks", "--sandbox", "local"]
    command += ["--output-dir", "run", "--repetitions", "2", "--concurrency", "2"]
    with ScriptedModel(by_prompt({"lost": needs_the_limit, "gained": is_misled})) as model:
        run_in(folder, command, model.env)
    return folder / "run"


def copy_without(run, folder, *, counts=False, recordings=False):
    shutil.copytree(run, folder)
    if counts:
        older = rows(folder)
        for row in older:
            del row["metadata"]["step_counts"]
        (folder / "output.jsonl").write_text("".join(json.dumps(row) + "\n" for row in older))
    for path in folder.rglob("calls.jsonl") if recordings else ():
        path.unlink()
    return folder


@pytest.mark.parametrize("width", [1300, 390])
def test_the_grid_leads_to_the_guilty_cuts_and_the_link_survives_a_reload(run, visit, width):
    page = visit(run / "report.html", viewport={"width": width, "height": 800})
    page.get_by_role("link", name="Why lost? lost, middles").click()
    sources = page.locator(".suspects > .lead > summary .source")
    expect(sources).to_have_text(["cat docs.md", "head -n 20 docs.md"])
    best = page.locator(".suspects > .lead").first
    for evidence in (FACT, "asked for the cut text again at call 6", "head -n 20"):
        expect(best).to_contain_text(evidence)
    expect(page.locator(".on-parting")).to_contain_text("They part at call 4, where a miner")
    expect(page.locator(".beginning")).not_to_have_attribute("open", "")
    expect(page.locator(".earlier-cuts li")).to_have_count(1)
    first_step = page.locator(".sides > .step").first
    left, right = (each.bounding_box() for each in first_step.locator(".side").all())
    assert (left["y"] == right["y"]) == (width > 720)

    best.get_by_role("link", name="Show the cut").click()
    for _ in range(2):
        cut = page.locator(".side.ours .pointed-at")
        expect(cut.locator("del")).to_contain_text(FACT)
        expect(cut).to_be_in_viewport()
        assert page.evaluate("`${[...CSS.highlights.get('quoted')]}`") == FACT
        expect(cut.locator("xpath=../summary")).to_contain_text("cat docs.md")
        assert page.locator("#panel").evaluate("each => each.scrollWidth <= each.clientWidth")
        page.reload()

    page.locator(".earlier-cuts a").click()
    expect(page.locator(".beginning .pointed-at del")).to_be_in_viewport()


def test_the_reader_chooses_another_pair_and_sees_its_counts(run, visit):
    page = visit(run / "report.html", "#task=lost&arm=middles&repetition=1&tab=why")
    page.get_by_label("The attempt of baseline").select_option("2")
    expect(page).to_have_url(re.compile("with=2"))
    page.get_by_label("The attempt of middles").select_option("2")
    expect(page.locator("#attempt-title")).to_contain_text("repetition 2")
    page.reload()
    expect(page.get_by_label("The attempt of baseline")).to_have_value("2")
    expect(page.locator(".side-card dd")).to_have_text(["7", "0", "0", "9", "1", "0"])
    expect(page.locator('.ours [data-call="6"]')).to_contain_text("re-read")


def test_a_gained_task_has_both_conversations_and_no_suspect(run, visit):
    page = visit(run / "report.html")
    page.get_by_role("link", name="Why gained?").click()
    expect(page.locator(".suspects")).to_contain_text("the unsolved attempt had no miner")
    expect(page.locator(".sides > .step .ours").first).to_contain_text("sed -i")


def test_a_miner_that_failed_is_named_as_the_cause(run, visit, cli, tmp_path):
    (tmp_path / "broken.py").write_text("def compress_messages(messages, **_):\n    return 1 / 0\n")
    flags = ["--backend", "command", "--command", shlex.join(TINY_AGENT), "--sandbox", "local"]
    flags += ["--tasks", run.parent / "tasks/lost", "--miner", "broken.py", "--output-dir", "out"]
    with ScriptedModel(needs_the_limit) as model:
        cli("run", "--baseline", *flags, env=model.env)
    page = visit(tmp_path / "out/report.html")
    page.get_by_role("link", name="Why lost?").click()
    expect(page.locator(".suspects")).to_contain_text("The miner itself failed")
    expect(page.locator(".side.ours").first).to_contain_text("ZeroDivisionError")


def test_a_translated_call_shows_its_cuts_in_place_and_without_colour_codes(
    run, visit, cli, tmp_path
):
    flags = ["--tasks", run.parent / "tasks/lost", "--miner", run.parent / "middles.py"]
    agent = python_agent(POST + MESSAGES_AGENT)
    with ScriptedModel(needs_the_limit) as model:
        cli(*run_args("--baseline", "--translate", *flags, agent=agent), env=model.env)
    assert all(row["metadata"]["translation"] for row in rows(tmp_path / "out"))
    page = visit(tmp_path / "out/report.html")
    page.get_by_role("link", name="Why lost?").click()
    best = page.locator(".suspects > .lead").first
    expect(best.locator("> summary")).to_contain_text("message 7 (tool result)")
    expect(best.locator("> summary .source")).to_have_text("cat docs.md")
    best.get_by_role("link", name="Show the cut").click()
    lines = (run.parent / "tasks/lost/repo/docs.md").read_text().splitlines()
    assert page.locator(".pointed-at del").inner_text().splitlines() == lines[3:-3]
    for side in ("theirs", "ours"):
        notes = page.locator(f".{side} pre", has_text="In green")
        assert notes.inner_text().startswith("In green\nA note")


@pytest.mark.parametrize("higher_is_better", [True, False])
def test_a_task_that_is_only_scored_has_the_view_where_its_scores_differ(
    run, visit, tmp_path, higher_is_better
):
    def scored(result):
        score = Score(0.75 if result.solved else 0.25, higher_is_better=higher_is_better)
        return evolve(result, evaluation=Evaluation(status="completed", score=score)).to_row()

    folder = shutil.copytree(run, tmp_path / "scored")
    lines = [json.dumps(scored(each)) + "\n" for each in load_run(run).results]
    (folder / "output.jsonl").write_text("".join(lines))
    report(folder)
    page = visit(folder / "report.html")
    name = "Why lost?" if higher_is_better else "Why gained?"
    page.get_by_role("link", name=f"{name} lost, middles").click()
    expect(page.locator(".side-card dl > :first-child dd")).to_have_text(["0.75", "0.25"])
    expect(page.locator(".suspects")).to_contain_text("only scored")
    expect(page.locator(".suspects > .lead")).to_have_count(2 if higher_is_better else 0)


def test_no_conversation_is_in_the_page_twice(run):
    scripts = re.findall(r'id="data-\d+">(.*?)</script>', (run / "report.html").read_text())
    assert Counter("A note has a line c" in each for each in scripts) == {True: 4, False: 6}


def test_the_scorecard_pairs_the_counts_from_the_rows_or_else_from_recordings(run, tmp_path):
    def counts(folder):
        return scorecard(folder).comparisons["middles"].step_counts

    steps, re_reads, loops = counts(run).values()
    assert (steps.tasks, steps.baseline, steps.arm, steps.difference.value) == (2, 5, 6.5, 1.5)
    assert (re_reads.baseline, re_reads.arm) == (0, 0.5)
    assert loops.difference.low < loops.difference.value == 0 < loops.difference.high
    card = scorecard(run).to_markdown()
    for text in (card, (run.parent / "stdout").read_text(), (run / "report.html").read_text()):
        assert "Re-reads per attempt" in text and "6.50 against 5.00" in text

    assert counts(copy_without(run, tmp_path / "older", counts=True)) == counts(run)
    assert counts(copy_without(run, tmp_path / "rows", recordings=True)) == counts(run)
    neither = copy_without(run, tmp_path / "neither", counts=True, recordings=True)
    assert counts(neither) == {"steps": None, "re_reads": None, "loops": None}


def test_without_recordings_the_page_says_so(run, visit, capsys, tmp_path):
    folder = copy_without(run, tmp_path / "copy", counts=True, recordings=True)
    report(folder)
    assert re.search(r"Steps per attempt +unknown", capsys.readouterr().out)
    page = visit(folder / "report.html", "#task=lost&arm=middles&repetition=1&tab=why")
    expect(page.locator(".suspects")).to_contain_text("missing or not whole")
    expect(page.locator(".side-card dd")).to_have_text(["unknown"] * 6)
