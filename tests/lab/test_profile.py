"""`miner profile`."""

import json

import pytest

from soma_bench.steps import Action, kind_of
from soma_bench_lab._profile.tables import as_text

DIVISIONS = ("by_role", "by_tool", "by_command", "by_age")


def named(rows, measure="raw_tokens"):
    return {row["name"]: row[measure] for row in rows}


def step(command, output):
    """Of 104 and 1,004 tokens, with the 4 of each message."""
    action = f"\n```bash\n{command}\n```".rjust(400, "r")
    return [{"role": "assistant", "content": action}, {"role": "user", "content": output}]


def lines(word):
    return "".join(f"{word} {number}".ljust(39, "x") + "\n" for number in range(100))


@pytest.fixture
def source(tmp_path):
    messages = [
        {"role": "user", "content": "t" * 8000},
        *step("cat a.py", lines("code")),
        *step("pytest -q", lines("test")),
        *step("cat a.py", lines("code")),
        {"role": "assistant", "content": "r" * 400},
    ]
    (tmp_path / "in.jsonl").write_text(json.dumps({"messages": messages}))
    return tmp_path / "in.jsonl"


def test_figures_worked_out_by_hand(lab, source):
    """Four calls carry the task; the three steps are carried three times, twice and once."""
    _, report = lab("profile", source)
    assert report["calls"] == 4
    assert named(report["by_role"]) == {
        "user, protected": 4 * 2004,
        "tool": 6 * 1004,
        "assistant": 6 * 104,
        "the model's output": 0,
    }
    assert named(report["by_role"], "weighted_tokens") == pytest.approx(
        {
            "user, protected": 2004 * 1.3,
            "tool": 1004 * 3.3,
            "assistant": 104 * 3.3,
            "the model's output": 3 * 4 * 104,
        }
    )
    assert named(report["by_command"]) == {"read a file": 4 * 1004, "test": 2 * 1004}
    assert named(report["by_age"]) == {"new": 3 * 1108, "1 to 4 calls": 3 * 1108}
    assert report["repeated"]["raw_tokens"] == 1004
    assert report["protected"]["raw_tokens"] == 4 * 2004
    assert report["max_saving"]["weighted_tokens"] == pytest.approx(1108 * 3.3)


def test_what_is_protected_follows_the_option(lab, source):
    _, report = lab("profile", source, protect="none")
    assert (report["protected"]["raw_tokens"], report["max_saving"]["raw_share"]) == (0, 1)


def test_output_that_comes_as_a_users_message_is_protected_with_those(lab, source):
    _, report = lab("profile", source, protect="all-user")
    assert named(report["by_role"])["tool, protected"] == 6 * 1004
    assert report["max_saving"]["raw_tokens"] == 6 * 104


def test_on_every_agents_form_it_agrees_with_replay(lab, tmp_path):
    (tmp_path / "nothing.py").write_text(
        "def compress_messages(messages):\n"
        "    return [{'role': 'assistant', 'content': 'x'}, {'role': 'user', 'content': 'x'}]"
    )
    _, report = lab("profile")
    _, replayed = lab("replay", miners=[str(tmp_path / "nothing.py")])
    (miner,) = replayed["miners"]
    for ours, theirs in zip(report["conversations"], miner["conversations"], strict=True):
        assert ours["raw_tokens"] == theirs["before"]["raw_tokens"]
        assert ours["weighted_tokens"] == pytest.approx(theirs["before"]["weighted_tokens"], abs=1)
        assert sum(named(ours["by_role"], "weighted_share").values()) == pytest.approx(1, abs=1e-4)
        assert 0 <= ours["max_saving"]["raw_share"] - theirs["saved"]["raw_tokens"] < 0.02
        assert ours["max_saving"]["weighted_share"] >= theirs["saved"]["weighted_tokens"]
        assert ours["protected"]["raw_tokens"] > 0
        assert "unknown" not in named(ours["by_tool"])
        assert {"read a file", "test"} <= set(named(ours["by_command"]))


def test_what_only_the_provider_counted_cannot_be_saved(lab, source):
    row = json.loads(source.read_text())
    sizes = [9000 + 2004 + 1108 * call for call in range(4)]
    row["usage"] = [{"prompt_tokens": size, "completion_tokens": 104} for size in sizes]
    source.write_text(json.dumps(row))
    _, report = lab("profile", source)
    assert report["raw_tokens"] == sum(sizes)
    assert named(report["by_role"])["not in the log, in each prompt"] == pytest.approx(36000, abs=9)
    assert report["max_saving"]["raw_tokens"] == pytest.approx(6 * 1108, abs=9)


def test_a_task_that_the_provider_counted_as_smaller_leaves_the_rest_as_it_is(lab, source):
    row = json.loads(source.read_text())
    row["usage"] = [{"prompt_tokens": 1000 + 1108 * n, "completion_tokens": 104} for n in range(4)]
    source.write_text(json.dumps(row))
    _, report = lab("profile", source)
    assert report["protected"]["raw_tokens"] == pytest.approx(4 * 1000, abs=9)
    assert report["max_saving"]["raw_tokens"] == pytest.approx(6 * 1108, abs=9)


def test_the_table_and_the_picture_show_every_row(lab, tmp_path):
    tool = "<script>\x1b[2J"
    call = {"id": "1", "type": "function", "function": {"name": tool, "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Gone."},
    ]
    (tmp_path / "in.jsonl").write_text(json.dumps({"messages": messages}))
    _, report = lab("profile", tmp_path / "in.jsonl", html=tmp_path / "page.html")
    html, text = (tmp_path / "page.html").read_text(), as_text(report)
    assert html.count('<td class="bars">') == sum(len(report[key]) for key in DIVISIONS)
    assert "<script>" not in html
    assert "<script>?[2J" in text


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        ("cd /testbed && python -m pytest tests/test_a.py -q 2>&1 | tail -20", "test"),
        ("PYTHONPATH=. timeout 60 ./tests/runtests.py auth", "test"),
        ("python bin/test sympy/core", "test"),
        ("go test ./...", "test"),
        ("grep test setup.py", "search"),
        ("cat tests/test_a.py 2>/dev/null", "read a file"),
        ("nl -ba a.py | sed -n '10,20p'", "read a file"),
        ("sed -i 's/a;pytest /b/' a.py", "edit"),
        ("cat <<'EOF' > a.py\npytest\nEOF", "edit"),
        ("cat > a.py <<EOF\nx = 1\nEOF\npython3 a.py", "run a program"),
        ("find . -name '*.py' | xargs grep -n name", "search"),
        ("ls -R | grep pytest", "list files"),
        ("find . -name '*.py' -exec grep -n name {} +", "search"),
        ("git diff | head", "git"),
        ("sed -i 3d a.py && git diff", "git"),
        ("ls; grep -n name a.py; cat a.py", "read a file"),
        ("# Let's look\nsed -n '1,5p' a.py", "read a file"),
        ("edit 1:2\ntest = 1\nend_of_edit", "edit"),
        ("conda run -n x python -W ignore -u -m pytest", "test"),
        ("poetry run coverage run -m \\\n  pytest", "test"),
        ("mvn -q clean test", "test"),
        ("sphinx-build -b html . out", "install or build"),
        ("python -m pip install -e .", "install or build"),
        ("test -f a.py", "other"),
        ("", "other"),
    ],
)
def test_the_kind_of_a_command(command, kind):
    assert kind_of(Action(tool="bash", arguments={}, command=command)) == kind


@pytest.mark.parametrize(
    ("tool", "arguments", "kind"),
    [
        ("Read", {}, "read a file"),
        ("str_replace_editor", {"command": "view"}, "read a file"),
        ("str_replace_editor", {"command": "str_replace"}, "edit"),
        ("Glob", {}, "list files"),
        ("WebFetch", {}, "other"),
    ],
)
def test_the_kind_of_a_tool(tool, arguments, kind):
    assert kind_of(Action(tool=tool, arguments=arguments)) == kind
