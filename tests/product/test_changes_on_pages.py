"""The report and the replay page show the same changes, with the same numbers, in Chromium."""

import json
import re
import shutil
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from soma_bench import Registry, Settings
from soma_bench.testing import Fault, Say, ScriptedModel, Shell, steps
from soma_bench_compare import Report
from support import SOMA_BENCH, clean_env, forked
from support.core import POST, make_tasks, python_agent, run_args
from support.miner import miner_source

pytestmark = pytest.mark.full
on_both_pages = pytest.mark.parametrize("which", ["report", "replay"])

LINES = "😀 <b>\n" + "".join(f"row {n:05}\n" for n in range(6000))
ONE_LINE = json.dumps([{"id": n, "name": f"item {n}"} for n in range(2000)])
COMMANDS = ["cat lines.txt", "cat line.json", *(f"seq {n}00 {n}20" for n in range(1, 5))]
MINERS = {
    "middle": """
        for each in messages:
            text = each["content"]
            if each["role"] == "tool" and len(text) > 50_000:
                keep = 2006 if len(messages) < 8 else 1006
                each["content"] = text[:keep] + "[snip]" + text[-2000:]
    """,
    "swap": """
        if len(messages) > 4:
            notes = [{"role": "assistant", "content": "In short."}]
            messages[:2] = [*notes, {"role": "user", "content": "Carry on."}]
    """,
    "flicker": """
        if len(messages) > 4:
            del messages[:2]
            if len(messages) % 4 == 0:
                messages[1]["content"] = "short"
    """,
}
TEXT_AGENT = """
messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Build it."}]
for turn in range(43):
    reply = json.load(call("/v1/chat/completions", {"model": "x", "messages": messages}))
    output = f"<returncode>0</returncode>\\n<output>{f'built {turn % 3} ' * 40}</output>"
    messages += [reply["choices"][0]["message"], {"role": "user", "content": output}]
"""


def soma_bench(folder, *args, env=None):
    done = forked.run([SOMA_BENCH, *args], cwd=folder, env=clean_env(env), timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_and_replay(folder, script, miners, **agent):
    arms = [part for each in miners for part in ("--miner", each)]
    with ScriptedModel(script) as model:
        soma_bench(folder, *run_args("--baseline", *arms, **agent), env=model.env)
    options = ["--from", "out", "--html", "replay.html", "--tokenizer", "none", "--json"]
    (folder / "replay.json").write_text(soma_bench(folder, "miner", "replay", *miners, *options))
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The provider fails once at the first call, so the agent's calls are numbered from 2."""
    folder = tmp_path_factory.mktemp("changes")
    repo = make_tasks(folder) / "t00/repo"
    (repo / "lines.txt").write_text(LINES)
    (repo / "line.json").write_text(ONE_LINE)
    for name, body in MINERS.items():
        (folder / f"{name}.py").write_text(miner_source(body))
    work, first_calls = steps(*map(Shell, COMMANDS)), []

    def script(talk):
        if talk.turn == 0:
            first_calls.append(talk)
            if len(first_calls) % 2:
                return Fault(503)
        return work(talk)

    return run_and_replay(folder, script, [f"{name}.py" for name in MINERS])


@pytest.fixture
def show(visit, folder):
    """Opens one miner's changes on either page; returns the element that holds them."""

    def open_changes(which, miner, folder=folder, **options):
        if which == "report":
            place = {"task": "t00", "arm": miner, "repetition": 1, "tab": "miner"}
            page = visit(folder / "out/report.html", f"#{urlencode(place)}", **options)
            view = page.locator("#panel")
        else:
            place = {"miner": miner, "conversation": "t00/command"}
            page = visit(folder / "replay.html", f"#{urlencode(place)}", **options)
            view = page.locator(f"[data-miner={miner}]")
        expect(view.locator(".overview")).to_be_visible()
        return view

    return open_changes


def titles(view):
    return view.locator(".change > summary").evaluate_all("all => all.map(s => s.firstChild.data)")


def test_equal_user_messages_give_only_the_real_edits_on_both_pages(show, tmp_path):
    make_tasks(tmp_path)
    agent = python_agent(POST + TEXT_AGENT)
    run_and_replay(tmp_path, lambda talk: Say("```bash\nmake\n```"), ["mask"], agent=agent)
    for which in ("report", "replay"):
        view = show(which, "mask", tmp_path)
        edits = [f"Message {2 * n + 3} (user) edited from call {n + 12} on" for n in range(32)]
        assert titles(view) == edits
        assert view.locator(".source").all_text_contents() == ["make"] * 32


@on_both_pages
def test_two_dropped_and_two_added_messages_are_shown_as_that(show, which):
    assert titles(show(which, "swap")) == [
        "A message (assistant) after message 1 added from call 5 on",
        "A message (user) after message 1 added from call 5 on",
        "Message 2 (assistant) removed from call 5 on",
        "Message 3 (tool result) removed from call 5 on",
    ]


@on_both_pages
def test_all_of_a_long_cut_can_be_read_and_is_marked_within_its_line(show, which):
    view = show(which, "middle")
    for number, text in enumerate([LINES, ONE_LINE]):
        marked = view.locator(f"[data-change='{number}'] .marked")
        assert marked.locator("del").all_inner_texts() == [text[2006:-2000]]
        assert marked.locator("ins").all_inner_texts() == ["[snip]"]
        for _ in range(2):
            marked.get_by_role("button", name="more kept characters").first.click()
        assert marked.text_content().replace("[snip]", "") == text
    expect(marked.locator("del")).to_have_css("text-decoration-line", "line-through")
    expect(marked.locator("ins")).to_have_css("text-decoration-line", "underline")


@on_both_pages
def test_every_cache_break_is_located_also_where_a_message_is_restored(show, folder, which):
    view = show(which, "flicker")
    pattern = r"Call (\d+) has a prefix break at message (\d+) .*, which was (\w+)"
    notices = view.locator(".cache-break").all_text_contents()
    found = [re.match(pattern, each).groups() for each in notices]
    assert found == [
        ("5", "2", "removed"),
        ("6", "5", "restored"),
        ("7", "5", "edited"),
        ("8", "5", "restored"),
    ]
    replayed = json.loads((folder / "replay.json").read_text())
    miners = {each["name"]: each for each in replayed["miners"]}
    breaks = miners["flicker"]["conversations"][0]["breaks"]
    assert [(str(each["call"]), str(each["message"])) for each in breaks] == [b[:2] for b in found]
    view.locator(".cache-break").last.get_by_role("link").click()
    expect(view.locator(".pointed-at > summary")).to_contain_text("estored from call 8 on")


def test_check_numbers_calls_and_messages_as_the_pages_do(folder, cli):
    late = """
        del messages[:2]
        if len(messages) > 2:
            messages[1]["content"] = "short"
    """
    (folder / "late.py").write_text(miner_source(late))
    done = cli("miner", "check", "late.py", "--from", "out", cwd=folder)
    assert "[prefix] t00/command, call 5, message 5" in done.stdout


def test_the_conversation_marks_each_cut_in_its_message_under_its_command(show):
    view = show("report", "middle")
    view.page.get_by_role("tab", name="Conversation").click()
    message = view.locator("> .box", has=view.page.get_by_text("Message 3 (tool result)"))
    expect(message.locator("> summary .source")).to_have_text("cat lines.txt")
    assert titles(message) == ["Edited from call 3 on", "Edited from call 6 on"]
    assert message.locator("del").all_inner_texts() == [LINES[2006:-2000], LINES[1006:-2000]]
    names = view.locator("> .box > summary").evaluate_all("all => all.map(s => s.firstChild.data)")
    assert [name.split()[1] for name in names] == [*map(str, range(14)), "reply"]
    assert titles(show("replay", "middle"))[0] == "Message 3 (tool result) edited from call 3 on"


def test_a_secret_that_is_redacted_from_the_report_moves_no_mark(show, folder, tmp_path):
    moved = shutil.copytree(folder / "out", tmp_path / "out")
    settings = Settings({}, {"SOME_TOKEN": "row 00001\nrow 00002\nrow 00003\nrow 00004"})
    Report.of([moved], Registry(), settings).save(moved)
    marked = show("report", "middle", tmp_path).locator(".marked").first
    expect(marked).not_to_contain_text("row 00001")
    assert marked.locator("del").all_inner_texts() == [LINES[2006:-2000]]


@on_both_pages
def test_a_link_to_a_change_works_by_keyboard_on_a_phone_and_survives_reload(show, which):
    phone = {"viewport": {"width": 390, "height": 600}, "color_scheme": "dark"}
    view = show(which, "middle", **phone)
    page = view.page
    view.get_by_role("link", name="Link to this change").last.press("Enter")
    expect(page).to_have_url(re.compile("change=3$"))
    page.reload()
    summary = view.locator("[data-change='3'] > summary")
    expect(summary).to_be_in_viewport()
    expect(summary).to_be_focused()
    page.keyboard.press("Tab")
    expect(view.locator("[data-change='3'] .marked")).to_be_focused()
    expect(page.locator(":focus")).to_have_css("outline-style", "solid")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 23)")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert view.evaluate("node => node.scrollWidth <= node.clientWidth")


def test_the_replay_page_says_when_a_link_names_no_change_of_its_own(visit, folder):
    page = visit(folder / "replay.html", "#miner=swap&conversation=t00/command&change=99")
    expect(page.get_by_text("does not have the change")).to_be_visible()
