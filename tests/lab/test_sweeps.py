"""`--set` on `run`, `miner replay` and `miner check`, and `miner export`."""

import hashlib
import json

import pytest

from soma_bench import Settings, UsageError, load_run
from soma_bench.testing import ScriptedModel, Shell, steps
from soma_bench.variants import split_values
from support import clean_env
from support.core import make_tasks, run_args
from support.miner import chat, registry, write_conversations
from support.tasks import folder_of

KEY = "sk-the-models-own-key-0123"
TRIM = """KEEP = 30  # characters
MARK = ""
RATIO = 0.5

def cut(text, keep=KEEP):
    return text[: 100 // keep and keep] + MARK

def compress_messages(messages):
    return [m | {"content": cut(m["content"])} if m["role"] == "tool" else m for m in messages]
"""
PROXY = {"miner_proxy": ["p=sh {port} {upstream}"]}
PROJECT = {
    "main.py": "from knobs import KEEP\n" + TRIM.partition("\n")[2],
    "knobs.py": "KEEP = 30\n",
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trim.py").write_text(TRIM)
    return tmp_path


@pytest.fixture
def recording(here):
    return write_conversations(here / "one.jsonl", chat("x" * 400, "y" * 400))


def chosen(given, *sweeps, **flags):
    settings = Settings({"set": list(sweeps), **flags}, {"LLM_API_KEY": KEY})
    return registry().chosen_miners(given.split(), settings)


def export(miner, *sweeps, env=None, **flags):
    settings = Settings({"file": miner, "set": list(sweeps), **flags}, clean_env(env))
    return registry().commands["miner export"].run(registry(), settings)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1, 2", ["1", "2"]),
        ("'a,b',\"c\\\",\",r'd,'", ["'a,b'", '"c\\","', "r'd,'"]),
        ("it's,isn't", ["it's", "isn't"]),
        ("(1,2),['),',[3,4]]", ["(1,2)", "['),',[3,4]]"]),
        ("\\d{1,3},\\(,:)", ["\\d{1,3}", "\\(", ":)"]),
    ],
)
def test_a_comma_in_quotes_or_brackets_belongs_to_its_value(text, values):
    assert split_values(text) == values


@pytest.mark.parametrize(
    ("given", "sweeps", "names"),
    [
        (
            "trim.py",
            "KEEP=10,5 MARK=a,b",
            "trim[KEEP=10,MARK=a] trim[KEEP=10,MARK=b] trim[KEEP=5,MARK=a] trim[KEEP=5,MARK=b]",
        ),
        ("trim.py", "KEEP=5,5 KEEP=6,5", "trim[KEEP=5] trim[KEEP=6]"),
        ("trim.py", "RATIO=1,1.0", "trim[RATIO=1]"),
        ("trim.py stable", "KEEP=5", "trim[KEEP=5] stable"),
        ("mask trim.py", "KEEP=5 KEEP_TURNS=2", "mask[KEEP_TURNS=2] trim[KEEP=5]"),
        ("a=trim.py b=trim.py", "a:KEEP=5", "a[KEEP=5] b"),
        ("a=trim.py b=trim.py", "a:KEEP=5 KEEP=6", "a[KEEP=5] b[KEEP=6]"),
        ("trim.py", "MARK=a:b=c/d", "trim[MARK=a:b=c/d]"),
        (
            "trim[KEEP=5] a=trim.py[KEEP=6] mask[KEEP_TURNS=1]",
            "",
            "trim[KEEP=5] a mask[KEEP_TURNS=1]",
        ),
        ("trim.py[KEEP=5]", "trim:MARK=a", "trim[KEEP=5,MARK=a]"),
        ("trim.py[KEEP=5] trim.py", "KEEP=6", "trim[KEEP=5] trim[KEEP=6]"),
    ],
)
def test_the_variants_and_their_names(given, sweeps, names):
    assert [each.name for each in chosen(given, *sweeps.split())] == names.split()


def test_a_printed_name_gives_the_same_variant_again():
    for variant in chosen("trim.py", "MARK='a,]',[cut],x/y=z,it's", "KEEP=1"):
        assert registry().miner(variant.name) == variant


def test_a_path_with_brackets_is_still_a_path(here):
    (here / "m[KEEP=1]").write_text(TRIM)
    assert {each.source for each in chosen("m[KEEP=1] a=m[KEEP=1]")} == {TRIM.encode()}


@pytest.mark.parametrize(
    ("given", "sweeps", "complaint"),
    [
        ("trim.py", "keep=1", r"Did you mean KEEP\?\n.* trim .*: KEEP, MARK, RATIO\."),
        ("mask identity", "KEEP=1", r"mean KEEP_TURNS\?\n.* mask .*\n.* identity .*: none"),
        ("trim.py", "KEEP=1,x", "trim.py:1: KEEP takes a whole number, and was given x"),
        ("trim.py", "KEEP", "takes NAME=VALUE"),
        ("trim.py", "MARK=a,", "has an empty value"),
        ("trim.py", "MARK=[a,b", "does not close it"),
        ("trim.py", f"MARK={KEY}", "model's key"),
        ("trim.py", "other:KEEP=1", "The arms with a miner are: trim"),
        ("trim.py mask", "mask:KEEP=1", "no constant KEEP"),
        ("", "KEEP=1", "no arm has one"),
        ("trim.py[KEEP=1,2]", "", "one value"),
        ("trim.py[KEPT=1]", "", "Did you mean KEEP"),
        ("trim.py[KEEP=1]", "KEEP=2", "has no effect"),
        ("elsewhere[KEEP=1]", "", "write the file's path before the brackets"),
        (
            "trim.py",
            " ".join(f"{name}={','.join(map(str, range(1000)))}" for name in ("KEEP", "RATIO")),
            "1,000,000 variants, and the limit is 128",
        ),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_refused(given, sweeps, complaint):
    with pytest.raises(UsageError, match=complaint):
        chosen(given, *sweeps.split())


def test_a_compressor_that_sets_no_constants_runs_beside_a_sweep_but_is_not_swept():
    assert [each.name for each in chosen("trim.py", "KEEP=1", **PROXY)] == ["trim[KEEP=1]", "p"]
    with pytest.raises(UsageError, match=r"p is run by .*, which cannot set constants"):
        chosen("trim.py", "p:KEEP=1", **PROXY)


def test_a_constant_that_two_of_a_projects_files_assign_is_refused(here):
    folder_of(
        here / "project", PROJECT | {"knobs.py": "import more\nKEEP = 1", "more.py": "KEEP = 2"}
    )
    with pytest.raises(UsageError, match=r"assigned in .*project/knobs.py and .*project/more.py"):
        chosen("project", "KEEP=3")


def test_a_name_that_could_be_the_users_copy_of_a_named_miner_is_refused(here):
    (here / "mask.py").write_text("KEEP_TURNS = 1")
    with pytest.raises(UsageError, match=r"could mean mask\.py"):
        chosen("mask[KEEP_TURNS=2]")


def test_variables_for_a_miner_reach_its_variants_and_those_for_one_variant_win():
    variables = ["trim[KEEP=2]:X=own", "trim:X=a[b=1]:c", "Y=1"]
    found = [each.variables for each in chosen("trim.py", "KEEP=1,2", miner_env=variables)]
    assert found == [{"X": "a[b=1]:c", "Y": "1"}, {"X": "own", "Y": "1"}]


def test_replay_runs_each_variant_and_export_writes_what_it_measured(lab, here, recording):
    folder_of(here / "other", {"trim.py": TRIM + "# a copy"})
    folder_of(here / "project", PROJECT)
    miners = ["trim.py", "other/trim.py", "project"]
    _, result = lab("replay", recording, miners=miners, set=["KEEP=7,9"], output_dir="kept")
    by_name = {each["name"]: each["sha256"] for each in result["miners"]}
    bases = (here / "trim.py", here / "other/trim.py", "project")
    assert by_name.keys() == {f"{base}[KEEP={n}]" for base in bases for n in (7, 9)}
    logs = here.glob("kept/*/*/messages-out.jsonl")
    last_calls = [json.loads(each.read_text().splitlines()[-1]) for each in logs]
    assert sorted(len(each["messages"][3]["content"]) for each in last_calls) == [7] * 3 + [9] * 3

    name = f"{here}/trim.py[KEEP=9]"
    export(name, output="best.py")
    assert hashlib.sha256((here / "best.py").read_bytes()).hexdigest() == by_name[name]


def test_check_names_the_variant_that_fails(lab, recording):
    code, result = lab("check", recording, file="trim.py", set=["KEEP=0,100"])
    broken, sound = result["miners"]
    assert (code, broken["name"], sound["name"]) == (1, "trim[KEEP=0]", "trim[KEEP=100]")
    assert "line 6" in broken["findings"][0]["cause"]
    assert "exception" not in [each["rule"] for each in sound["findings"]]


def test_check_reports_once_what_variants_have_in_common(recording, capsys):
    options = {"file": "trim.py", "from": [recording], "set": ["KEEP=0", "RATIO=1,2"]}
    registry().commands["miner check"].run(registry(), Settings(options, clean_env()))
    text = capsys.readouterr().out
    assert (text.count("Traceback"), text.count("] FAILED.")) == (1, 2)


def test_export_names_its_file_and_replaces_none(here):
    expected = TRIM.replace("30", "10")
    assert export("trim.py", "KEEP=10") == export("trim[KEEP=10]") == 0
    assert (here / "trim-KEEP-10.py").read_text() == expected
    with pytest.raises(UsageError, match="already exists"):
        export("trim.py", "KEEP=11", output="trim-KEEP-10.py")
    (here / "link.py").symlink_to("trim.py")
    with pytest.raises(UsageError, match="is the miner itself"):
        export("trim.py", "KEEP=10", output="link.py")
    assert (here / "trim-KEEP-10.py").read_text() == expected
    assert (here / "trim.py").read_text() == TRIM


@pytest.mark.parametrize(
    ("miner", "flags", "complaint"),
    [
        ("trim.py", {"set": ["KEEP=1,2"]}, r"was given 2: trim\[KEEP=1\], trim\[KEEP=2\]"),
        ("trim.py", {"miner_env": ["X=1"]}, "cannot hold --miner-env X"),
        ("project", {}, "one file only"),
        ("project/main.py", {}, "main.py:1: the miner imports knobs"),
        ("", PROXY, "not a file"),
    ],
)
def test_export_refuses_what_one_file_cannot_hold(here, miner, flags, complaint):
    folder_of(here / "project", PROJECT)
    with pytest.raises(UsageError, match=complaint):
        export(miner, output="out.py", **flags)
    assert not (here / "out.py").exists()


def test_export_warns_of_a_variable_of_the_shell_unless_a_value_replaces_it(here, capsys):
    (here / "env.py").write_text("import os\nKEEP = int(os.getenv('TRIM_KEEP', 30))")
    export("env.py", env={"TRIM_KEEP": "5"}, output="as-it-is.py")
    assert "will not hold your value of TRIM_KEEP" in capsys.readouterr().err
    export("env.py", "KEEP=5", env={"TRIM_KEEP": "5"})
    assert not capsys.readouterr().err


@pytest.mark.full
def test_each_arm_of_a_run_has_its_value_and_a_new_value_adds_only_its_arm(cli, here):
    make_tasks(here)

    def run(values):
        args = run_args("--baseline", "--miner", "trim.py", "--set", f"KEEP={values}")
        return cli(*args, "--set", "MARK=/*", env=model.env)

    with ScriptedModel(steps(Shell("echo abcdefgh; echo fixed > answer.txt"))) as model:
        assert run("2,4").returncode == 0
        done = run("2,4,6")
        sent = [each.body["messages"][-1]["content"] for each in model.exchanges[1::2]]
    assert sorted(sent) == ["ab/*", "abcd/*", "abcdef/*", "abcdefgh\n"]

    names = [f"trim[KEEP={n},MARK=/*]" for n in (2, 4, 6)]
    stored = load_run(here / "out")
    assert {each.arm for each in stored.iter_results() if each.solved} == {"baseline", *names}
    for text in (done.stdout, (here / "out/report.html").read_text()):
        assert all(name in text for name in names)
    assert cli("miner", "export", names[1], "-o", "best.py").returncode == 0
    exported = hashlib.sha256((here / "best.py").read_bytes()).hexdigest()
    assert exported == stored.setup.arms[names[1]].miner.sha256
