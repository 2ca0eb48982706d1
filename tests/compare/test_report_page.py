"""report.html of a real run with a scripted model, in Chromium."""

import json
import shlex
import shutil

import pytest
from playwright.sync_api import expect

from soma_bench import Failure, Registry, Settings
from soma_bench.redaction import Redactor
from soma_bench.testing import TINY_AGENT, Say, ScriptedModel, Shell, Write, steps
from soma_bench_compare import Report
from soma_bench_compare._report import details, store
from support.compare import arm, result, run_in, write_run
from support.pages import open_attempt, tab

MARKUP = "</script><!--<script>window.ran=1</script><img src=x onerror='window.ran=1'>&amp;"
MINER = """
def compress_messages(messages, path=None, metadata=None):
    short = [m | {"content": "(cut)"} if m["role"] == "tool" else m for m in messages]
    return short[-4:]
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    for name, check in {"passes": "cat note.txt", "fails": "false"}.items():
        (folder / "tasks" / name / "repo").mkdir(parents=True)
        (folder / "tasks" / name / "repo/kept.txt").write_text("kept\n")
        task = {"instruction": f"Handle {MARKUP}", "checks": [check.split()]}
        (folder / "tasks" / name / "task.yaml").write_text(json.dumps(task))
    (folder / "<b>cut.py").write_text(MINER)
    script = steps(Shell("seq 101 140"), Write("note.txt", MARKUP), Shell("echo last"), Say(MARKUP))
    command = ["run", "--backend", "command", "--command", shlex.join(TINY_AGENT), "--baseline"]
    command += ["--miner", "<b>cut.py", "--tasks", "tasks", "--sandbox", "local"]
    command += ["--output-dir", "run", "--prices", "input=1,output=4", "--concurrency", "2"]
    with ScriptedModel(script) as model:
        run_in(folder, command, model.env)
    return folder / "run"


@pytest.mark.full
def test_a_run_of_two_arms_ends_with_the_scorecard_and_the_path(run):
    printed = (run.parent / "stdout").read_text()
    assert "Weighted token ratio" in printed and "There is no SOMA score" in printed
    assert printed.endswith(f"Report: {run / 'report.html'}\n")


@pytest.mark.full
def test_the_page_alone_shows_everything_and_text_stays_text(run, visit, tmp_path):
    page = visit(tmp_path / shutil.copy(run / "report.html", tmp_path))
    expect(page.locator("main section").first).to_contain_text("Inconclusive")
    expect(page.locator("#spend circle")).to_have_count(2)
    expect(page.locator("#context polyline")).to_have_count(2)
    assert [page.locator(f"#grid .{state}").count() for state in ("solved", "unsolved")] == [2, 2]

    open_attempt(page, "passes", 1)
    expect(page.locator("#attempt-title")).to_contain_text("<b>cut, repetition 1 (scripted model)")
    roles = page.locator("#panel > * > summary").evaluate_all(
        "all => all.map(s => s.firstChild.data)"
    )
    turns = ["assistant", "tool result"] * 3
    numbered = [f"Message {n} ({role})" for n, role in enumerate(["system", "user", *turns])]
    assert roles == [*numbered, "The reply"]
    expect(page.locator("#panel")).to_contain_text(f"Handle {MARKUP}")
    expect(tab(page, "Patch").locator(".plus")).to_have_text(f"+{MARKUP}")
    expect(tab(page, "Tests")).to_contain_text(MARKUP)
    expect(tab(page, "Logs")).to_contain_text(MARKUP)


def test_the_miners_changes_are_shown_call_by_call(run, visit):
    page = visit(run / "report.html")
    open_attempt(page, "passes", 1)
    panel = tab(page, "Miner")
    titles = panel.locator("> * > summary, h3").evaluate_all("a => a.map(s => s.firstChild.data)")
    assert titles == [
        *("Call 2", "Message 3 (tool result) edited from call 2 on"),
        *("Call 3", "Message 5 (tool result) edited from call 3 on"),
        *("Call 4", "Message 2 (assistant) removed from call 4 on"),
        "Message 3 (tool result) removed from call 4 on",
        "Message 7 (tool result) edited from call 4 on",
    ]
    first = panel.locator(".marked").first
    assert first.locator("del").inner_text().split() == [f"{n}" for n in range(101, 141)]
    expect(first.locator("ins")).to_have_text("(cut)")
    expect(panel.get_by_text("1 earlier change made again")).to_have_count(2)
    page.locator("#siblings a").first.click()
    expect(panel).to_have_text("This arm has no miner.")


def test_a_tool_calls_large_integers_keep_every_digit(run, visit, tmp_path):
    moved = shutil.copytree(run, tmp_path / "moved")
    recording = moved / "instances/passes/command/calls.jsonl"
    large = "123456789012345678901234567890"
    arguments = f'seq 101 140\\", \\"id\\": {large}, \\"ids\\": [{large}]'
    recording.write_text(recording.read_text().replace('seq 101 140\\"', arguments))
    page = visit(Report.of([moved], Registry(), Settings()).save(moved))
    open_attempt(page, "passes", 0)
    expect(page.locator("#panel")).to_contain_text(f"id: {large}\nids: [{large}]")


def test_an_attempts_heading_has_its_outcome_whatever_the_tooltip_says(visit, tmp_path):
    crash = Failure("agent", "run", "It crashed.")
    results = [result("won", "baseline"), result("lost", "baseline", False, failure=crash)]
    folder = write_run(tmp_path / "run", results)
    page = visit(Report.of([folder], Registry(), Settings()).save(folder))
    page.locator("#grid a").evaluate_all("all => all.forEach(a => a.title = 'Reworded')")
    for task, state, outcome in [("won", "solved", "Solved"), ("lost", "failed", "Not solved")]:
        open_attempt(page, task, 0)
        expect(page.locator(f"#attempt-title .badge.{state}")).to_have_text(outcome)
        page.keyboard.press("Escape")


def test_filters_links_themes_and_a_narrow_screen(run, visit):
    narrow = {"viewport": {"width": 360, "height": 700}, "color_scheme": "dark"}
    page = visit(run / "report.html", "#task=fails&arm=baseline&repetition=1", **narrow)
    expect(page.locator("dialog")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page).to_have_url((run / "report.html").as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_label("Find a task").fill("FAIL")
    expect(page.locator("#grid tbody tr:visible th")).to_have_text(["fails"])
    page.get_by_label("Which tasks").select_option("differs")
    expect(page.locator("#no-match")).to_be_visible()
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 23)")
    page.get_by_role("button", name="Light / dark").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")


def test_large_details_move_beside_the_page(run, visit, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "LARGEST_INLINE", 5000)
    Report.of([run], Registry(), Settings()).save(tmp_path)
    assert "Handle" not in (tmp_path / "report.html").read_text()
    page = visit(tmp_path / "report.html")
    open_attempt(page, "fails", 0)
    expect(tab(page, "Conversation")).to_contain_text(f"Handle {MARKUP}")
    shutil.rmtree(tmp_path / "report-files")
    page.locator("#siblings a").last.click()
    expect(page.locator("#panel")).to_contain_text("Keep the folder report-files")


def test_secrets_are_replaced_before_details_are_packed(run, visit, tmp_path, monkeypatch):
    monkeypatch.setattr(store, "LARGEST_INLINE", 0)
    monkeypatch.setattr(Redactor, "of", lambda *_: Redactor([("KEY", "instances/fails/command")]))
    Report.of([run], Registry(), Settings()).save(tmp_path)
    page = visit(tmp_path / "report.html")
    open_attempt(page, "fails", 0)
    expect(tab(page, "Logs")).to_contain_text("[redacted]")


@pytest.mark.full
def test_a_damaged_recording_costs_only_its_own_conversation(run, visit, tmp_path, cli):
    moved = shutil.copytree(run, tmp_path / "moved")
    (moved / "instances/fails/command/calls.jsonl").write_text("damaged\n")
    assert cli("report", moved).returncode == 0
    page = visit(moved / "report.html")
    open_attempt(page, "fails", 0)
    expect(page.locator("#panel")).to_contain_text("the recording is damaged")


@pytest.mark.full
def test_attempts_read_on_several_cores_keep_their_squares(visit, tmp_path, cli):
    outcomes = [n % 3 for n in range(details.MANY_ATTEMPTS)]
    cli("report", write_run(tmp_path / "run", arm("baseline", outcomes) + arm("m", outcomes)))
    page = visit(tmp_path / "run/report.html")
    open_attempt(page, "71", 1)
    expect(tab(page, "Logs")).to_contain_text("instances/71/m@1")
