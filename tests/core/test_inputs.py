"""Files as people save them read like clean ones, and bad ones are refused by line."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from soma_bench import Registry, Settings, UsageError, load_tasks, options
from soma_bench.files import Problems, read_records, safe_name
from support.core import make_tasks

ROWS = [{"id": "é\u2028", "text": "a\r\nb"}, {"id": "二"}]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
SAVED_AS = pytest.mark.parametrize(
    ("encoding", "newline"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-16-be", "\r")],
)


def records(path):
    problems = Problems()
    found = list(read_records(path, problems))
    problems.raise_if_any()
    return found


@SAVED_AS
@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES),
        "\n" + "\n \n".join(LINES) + "\n\n",
        "\n\ufeff".join(LINES),
        json.dumps(ROWS),
        json.dumps(ROWS, indent=2),
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
    ],
)
def test_records_read_the_same_however_they_were_saved(tmp_path, text, encoding, newline):
    (tmp_path / "rows").write_text(text, encoding, newline=newline)
    assert [record.data for record in records(tmp_path / "rows")] == ROWS


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{"a": 1}\n{"a": \n\n7\n', ["2 problems", "rows:2: not valid JSON", "rows:4: expected"]),
        (b'[\n{"a": 1},\n{"a" 1}]', ["rows:3: not valid JSON"]),
        (b'[\n{"a": 1},\n', ["end with ]"]),
        (b'{"a": 1}\n{"a": "caf\xe9"}\n', ["rows:2: not UTF-8"]),
        (b'{"a":' * 200 + b"1" + b"}" * 200, ["rows:1: nested deeper than the limit"]),
        (b'{"a":' * 100_000, ["rows:1", "nested"]),
        (b'{"a": "' + b"x" * (65 << 20) + b'"}', ["rows:1", "64 MiB"]),
    ],
    ids=["two faults", "array", "cut array", "latin-1", "deep", "very deep", "huge"],
)
def test_faults_are_reported_together_by_line(tmp_path, content, words):
    (tmp_path / "rows").write_bytes(content)
    with pytest.raises(UsageError) as raised:
        records(tmp_path / "rows")
    assert [word for word in words if word not in str(raised.value)] == []


@SAVED_AS
def test_dotenv_reads_the_same_however_it_was_saved(tmp_path, monkeypatch, encoding, newline):
    text = "export LLM_MODEL = 'a/b'\n\n# café\nLLM_API_KEY=\"k${x}#1\"  # mine\nLLM_BASE_URL=\n"
    (tmp_path / ".env").write_text(text, encoding, newline=newline)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.environ", {})
    settings = Settings.load()
    values = [settings[each] for each in (options.MODEL, options.API_KEY, options.BASE_URL)]
    assert values == ["a/b", "k${x}#1", None]


def test_a_bad_dotenv_line_is_named_but_not_quoted(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text('A=1\n\nLLM_API_KEY="sk-secret\n')
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=r"^\.env:3: expected NAME=value[^-]*$"):
        Settings.load()


def test_a_flag_beats_the_environment_which_beats_dotenv(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("LLM_MODEL=file\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LLM_MODEL", "")
    assert Settings.load()[options.MODEL] == "file"
    monkeypatch.setenv("LLM_MODEL", "exported\r")
    assert Settings.load()[options.MODEL] == "exported"
    assert Settings.load(model="flag")[options.MODEL] == "flag"


@SAVED_AS
def test_an_id_list_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    ids = tmp_path / "mes idées.txt"
    ids.write_text('instance_id\n# chosen\n"t02",\n\n  t00 \n', encoding, newline=newline)
    settings = Settings({"tasks": make_tasks(tmp_path, 3), "select": ids})
    assert [task.instance_id for task in load_tasks(Registry.discover(), settings)] == [
        "t00",
        "t02",
    ]


@given(
    st.lists(st.text() | st.sampled_from(["..", "../x", "/", "a/b", "a_b", "x" * 999]), unique=True)
)
def test_no_id_escapes_its_folder_or_takes_anothers(ids):
    names = [safe_name(each) for each in ids]
    assert len(set(names)) == len(ids)
    assert all("/" not in name and name[0] != "." and len(name) <= 100 for name in names)
