"""Finding one's way in report.html, in Chromium: links, Back, filters, keys and small screens."""

import json
import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from soma_bench import Compression, Evaluation, Failure, Registry, Score, Settings
from soma_bench_compare import Report
from soma_bench_compare._options import FIGURES_ONLY, REQUIRE
from support.compare import arm, result, write_run
from support.pages import open_attempt, tab

ODD_TASK = "a&arm=b #1+%20/\"é'\r <i>"
ODD_ARM = "m&x=1 +é%"
PHONE = {"viewport": {"width": 390, "height": 568}}
MINERS = [f"miner-{n}" for n in range(1, 12)]


def page_of(folder, settings=None):
    return Report.of([folder], Registry(), Settings().override(settings or {})).save(folder)


def edit_record(folder, **fields):
    record = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps(record | fields))


def link(task, arm_name, repetition):
    return f"#task={quote(task)}&arm={quote(arm_name)}&repetition={repetition}"


def shown_tasks(page):
    return page.locator("#grid tbody tr:visible th")


def selected_tab(page):
    return page.get_by_role("tab", selected=True)


@pytest.fixture(scope="module")
def three_arms(tmp_path_factory):
    """`lossy` falls from 5 of 5 to 1 of 5 on every fourth task, and `other` loses one task."""
    solves = {
        "baseline": lambda task, repetition: True,
        "lossy": lambda task, repetition: task % 4 > 0 or repetition == 1,
        "other": lambda task, repetition: task != 1,
    }
    rows = [
        result(f"task-{task:02}", name, solved(task, repetition), repetition)
        for name, solved in solves.items()
        for task in range(64)
        for repetition in range(1, 6)
    ]
    return page_of(write_run(tmp_path_factory.mktemp("three"), rows), {REQUIRE: ("no_worse",)})


@pytest.fixture(scope="module")
def many_arms(tmp_path_factory):
    names = ["baseline", *MINERS]
    tasks = [f"{'a-long-name_' * 8}{n:02}" for n in range(30)]
    rows = [
        result(task, name, n >= lost)
        for lost, name in enumerate(names)
        for n, task in enumerate(tasks)
    ]
    return page_of(write_run(tmp_path_factory.mktemp("many"), rows))


def test_a_link_opens_the_same_attempt_after_arms_and_repetitions_are_added(visit, tmp_path):
    def rows(arms, repetitions):
        return [
            result(task, name, name == "baseline", n, attempt_dir=f"instances/{name}@{n}")
            for name in arms
            for task in ("0", ODD_TASK)
            for n in range(1, repetitions + 1)
        ]

    path = page_of(write_run(tmp_path, rows(["baseline", ODD_ARM], 2)))
    page = visit(path)
    page.locator("#grid a.mark").last.click()
    tab(page, "Logs")
    expect(page.locator("#panel")).to_contain_text(f"instances/{ODD_ARM}@2")
    title = page.locator("#attempt-title").text_content()
    assert f"{ODD_TASK} {ODD_ARM}, repetition 2" in title

    page_of(write_run(tmp_path, rows(["baseline", "added", ODD_ARM], 3)))
    page.reload()
    expect(page.locator("#panel")).to_contain_text(f"instances/{ODD_ARM}@2")
    assert page.locator("#attempt-title").text_content() == title
    expect(page.locator("#siblings a")).to_have_count(9)
    page.keyboard.press("Escape")
    page.get_by_role("link", name="2 tasks lost").last.click()
    expect(page.locator("#only option:checked")).to_have_text(f"Lost by {ODD_ARM} (2)")


def test_half_a_surrogate_pair_in_a_name_does_not_stop_the_page(visit, tmp_path):
    rows = [result("t\udce9", name, name == "baseline") for name in ("baseline", "m\udce9")]
    page = visit(page_of(write_run(tmp_path, rows)))
    page.get_by_role("link", name="1 task lost").click()
    open_attempt(page, "t?", 1)
    expect(page.locator("#attempt-title")).to_contain_text("m?, repetition 1")


def test_a_link_to_what_is_not_there_says_so(three_arms, visit):
    page = visit(three_arms)
    for fragment, words in {
        link("gone", "lossy", 1): 'no task "gone"',
        link("task-01", "gone", 1): 'no arm "gone"',
        link("task-01", "lossy", 6): "no repetition 6",
        "#only=lost:gone": 'no filter "lost:gone"',
        "#attempt-7": "from an earlier report",
    }.items():
        page.goto(three_arms.as_uri() + fragment)
        expect(page.get_by_role("alert")).to_contain_text(words)
        expect(page.get_by_role("alert")).to_be_in_viewport()
        expect(page.locator("dialog")).to_be_hidden()


def test_tab_filter_and_theme_survive_reload_and_each_back_press_does_something(three_arms, visit):
    page = visit(three_arms, color_scheme="light")
    title, dialog = page.locator("#attempt-title"), page.locator("dialog")
    page.get_by_role("button", name="Light / dark").click()
    page.get_by_label("Which tasks").select_option("lost:lossy")
    page.get_by_label("Find a task").press_sequentially("-1")
    open_attempt(page, "task-12", 6)
    expect(selected_tab(page)).to_have_text("Tests")
    tab(page, "Patch")
    page.locator("#siblings [aria-current]").click()
    page.get_by_role("link", name="Next task").click()
    expect(title).to_contain_text("task-16 lossy, repetition 2")

    page.reload()
    expect(title).to_contain_text("task-16 lossy, repetition 2")
    expect(selected_tab(page)).to_have_text("Patch")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 23)")
    page.get_by_role("button", name="Close").click()
    expect(shown_tasks(page)).to_have_text(["task-12", "task-16"])

    for task in ("task-16", "task-12"):
        page.go_back()
        expect(dialog).to_be_visible()
        expect(title).to_contain_text(task)
        expect(selected_tab(page)).to_have_text("Patch")
    page.go_back()
    expect(dialog).to_be_hidden()
    expect(shown_tasks(page)).to_have_count(2)
    page.go_forward()
    expect(dialog).to_be_visible()
    page.go_back()
    page.go_back()
    assert page.url == "about:blank"


def test_close_returns_to_the_square_with_the_focus(three_arms, visit):
    page = visit(three_arms, link("task-50", "other", 3))
    page.keyboard.press("Escape")
    square = page.get_by_role("link", name="task-50, other, repetition 3: Solved")
    expect(square).to_be_focused()
    expect(square).to_be_in_viewport()
    expect(page.locator("#grid thead")).to_be_in_viewport()

    where = square.bounding_box()
    page.keyboard.press("Enter")
    page.locator("#siblings a").first.click()
    page.get_by_role("button", name="Close").click()
    expect(square).to_be_focused()
    assert square.bounding_box() == where


def test_the_ranking_leads_to_a_miners_losses_and_a_fall_to_one_in_five_is_one(three_arms, visit):
    page = visit(three_arms)
    expect(page.locator("#requirements")).to_contain_text("(no_worse) are not met")
    ranking = page.locator(".ranking tbody tr")
    expect(ranking.locator("th")).to_have_text(["other", "lossy"])
    expect(ranking.last).to_contain_text("-20.0 points (-")
    expect(ranking.last.locator(".interval.worse")).to_be_visible()
    ranking.last.get_by_role("link", name="16 tasks lost").click()
    expect(shown_tasks(page)).to_have_text([f"task-{n:02}" for n in range(0, 64, 4)])
    expect(shown_tasks(page).first).to_be_in_viewport()
    expect(page.locator("#grid thead th:visible")).to_have_text(["Task", "baseline", "lossy"])
    page.go_back()
    expect(shown_tasks(page)).to_have_count(64)


def test_a_verdict_leads_to_the_attempts_that_broke_the_cache(visit, tmp_path):
    broke = Compression(miner=ODD_ARM, calls=4, changed=3, prefix_breaks=2)
    rows = [result(task, name) for name in ("baseline", ODD_ARM) for task in ("0", ODD_TASK)]
    rows.append(result(ODD_TASK, ODD_ARM, repetition=2, compression=broke))
    page = visit(page_of(write_run(tmp_path, rows)))
    page.get_by_role("link", name="2 prefix breaks").click()
    expect(shown_tasks(page)).to_have_count(1)
    page.get_by_role("link", name="Prefix break", exact=True).click()
    expect(page.locator("#attempt-title")).to_contain_text(f"{ODD_ARM}, repetition 2")
    expect(selected_tab(page)).to_have_text("Miner")


def test_a_secret_is_redacted_though_the_page_escapes_it(tmp_path):
    failure = Failure("agent", "run", "Refused: Zq8<vT3kLm9xW2pR7aB")
    write_run(tmp_path, [result("t", "m", failure=failure)])
    settings = Settings(environment={"MY_API_KEY": "Zq8<vT3kLm9xW2pR7aB"})
    page = Report.of([tmp_path], Registry(), settings).save(tmp_path).read_text()
    assert "Refused: [redacted]" in page and "vT3kLm9" not in page


def test_keys_move_between_tabs_and_a_folded_box_shows_its_focus(visit, tmp_path):
    log = "/run/patch-eval/check-9.log"
    checks = [{"command": ["make"], "passed": n != 9, "log_path": log} for n in range(1, 10)]
    graded = Evaluation(status="completed", resolved=False, details={"checks": checks})
    row = result("t", "m", evaluation=graded, failure=Failure("budget", "run", "Too many calls."))
    evidence = write_run(tmp_path, [row]) / row.attempt_dir / "patch-eval"
    evidence.mkdir(parents=True)
    noise = "all is well\n" * 9000
    (evidence / "check-9.log").write_text(f"{noise}\x1b[31mFAILED: 7 rows\x1b[0m\n{noise}")
    page = visit(page_of(tmp_path), link("t", "m", 1), **PHONE)
    expect(page.locator("#panel > *").first).to_contain_text("Too many calls.")
    expect(page.locator("#panel summary").first).to_contain_text("Check 9: make")
    expect(page.locator("#panel mark")).to_have_text("FAILED: 7 rows")
    expect(page.locator("#panel mark")).to_be_in_viewport()
    expect(page.locator("#panel")).to_contain_text("From instances/t/m@1/patch-eval/check-9.log")

    selected_tab(page).focus()
    for key, name in [("End", "Logs"), ("ArrowLeft", "Patch"), ("ArrowRight", "Logs")]:
        page.keyboard.press(key)
        expect(page.get_by_role("tab", name=name, selected=True)).to_be_focused()
    page.keyboard.press("ArrowRight")
    expect(page.get_by_role("tabpanel", name="Tests")).to_be_visible()
    summary = page.locator("#panel summary").first
    unfocused = summary.screenshot()
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    expect(summary).to_be_focused()
    assert summary.screenshot() != unfocused


def test_twelve_arms_each_have_a_colour_and_a_letter_of_their_own(many_arms, visit):
    page = visit(many_arms)
    looks = """all => all.map(each =>
        [getComputedStyle(each).backgroundColor, getComputedStyle(each, '::before').content])"""
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours, letters = zip(*page.locator("#grid .swatch").evaluate_all(looks), strict=True)
        assert len(set(colours)) == len(set(letters)) == 12
    expect(page.locator("#spend .letter")).to_have_text(list("ABCDEFGHIJKL"))


def test_on_a_phone_names_stay_in_view_and_the_panel_is_mostly_content(many_arms, visit):
    page = visit(many_arms, **PHONE)
    for table in page.locator(".scroll, .frame").all():
        last = table.locator("tbody tr").last
        last.locator("td").last.scroll_into_view_if_needed()
        assert table.evaluate("box => box.scrollLeft") > 0
        assert last.locator("th").bounding_box()["x"] == table.bounding_box()["x"]
    expect(page.locator("#grid thead th").last).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    expect(page.locator(".overflows")).to_have_count(page.locator(".scroll, .frame").count())
    page.locator("#grid a.mark").last.click()
    expect(page.locator("#attempt-title .quiet")).to_be_in_viewport(ratio=1)
    assert page.get_by_role("tabpanel").bounding_box()["height"] > 0.75 * 568
    assert page.locator("dialog").evaluate("box => box.scrollWidth <= box.clientWidth")
    page.get_by_text("Figures and other attempts").click()
    expect(page.locator("#facts")).to_be_in_viewport()


def test_attempts_that_have_not_run_do_not_look_like_losses(visit, tmp_path):
    rows = arm("baseline", [1, 1, 1]) + arm("bad", [0]) + arm("slow", [1, 1])
    decision = {"arm": "bad", "reason": "it is worse", "tasks": 1}
    rule = {"order": list("012"), "watched_arms": ["bad", "slow"], "decisions": {"bad": decision}}
    edit_record(write_run(tmp_path, rows), stop_rules={"own": rule})
    page = visit(page_of(tmp_path))
    expect(page.locator("#unfinished")).to_contain_text("1 of 7 attempts not run yet")
    expect(page.locator("#decisions")).to_have_text("bad was decided after 1 task: it is worse.")
    expect(page.get_by_role("img", name="2, slow, repetition 1: Not run yet")).to_have_count(1)
    expect(page.get_by_role("img", name="bad, repetition 1: Not needed")).to_have_count(2)
    expect(page.locator("#grid .unsolved")).to_have_count(1)
    expect(page.locator("#only")).to_contain_text("Lost by slow (0)")


def test_scored_tasks_show_their_scores_and_a_lower_one_is_a_loss(visit, tmp_path):
    def scored(task, name, value):
        graded = Evaluation(status="completed", score=Score(value, name="f1"))
        return result(task, name, evaluation=graded)

    rows = [scored(task, "baseline", 0.5) for task in "ab"]
    rows += [scored("a", "m", 0.5), scored("b", "m", 0.25)]
    page = visit(page_of(write_run(tmp_path, rows)), "#only=lost:m")
    expect(shown_tasks(page)).to_have_text(["b"])
    expect(page.locator("#grid td").last).to_contain_text("f1 0.25")
    expect(page.locator(".figures > div").first).to_contain_text(re.compile(r"Score\s+-0.125"))
    expect(page.locator("#spend h2")).to_have_text("f1 against spending")
    high, low = (dot.bounding_box()["y"] for dot in page.locator("#spend circle").all())
    assert high < low
    open_attempt(page, "b", 1)
    expect(page.locator("#panel dd")).to_have_text("0.25")


def test_a_page_of_figures_says_so_and_opens_an_attempts_figures(visit, tmp_path):
    rows = arm("baseline", [1]) + arm("m", [0], failure=Failure("miner", "run", "Its words."))
    path = page_of(write_run(tmp_path, rows), {FIGURES_ONLY: True})
    page = visit(path, link("0", "m", 1), **PHONE)
    expect(page.locator("#facts")).to_be_in_viewport()
    expect(page.locator("#facts")).to_contain_text("$0.1000")
    expect(page.locator("#panel .notice")).to_have_text("miner failure (run)")
    expect(page.get_by_role("tab")).to_have_count(0)
    expect(page.locator("#edition")).to_contain_text("Figures only")
