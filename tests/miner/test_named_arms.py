"""`--miner NAME=PATH`, `--miner-env`, and a compressor for each arm."""

import contextlib
import hashlib
import json
import shlex
import subprocess
from types import SimpleNamespace

import pytest

from soma_bench import (
    FolderConflict,
    Miner,
    Option,
    Plan,
    Registry,
    Settings,
    UsageError,
    execute,
    hookimpl,
)
from soma_bench.testing import TINY_AGENT, ScriptedModel, Shell, steps
from support import clean_env
from support.core import PRICES, make_tasks
from support.miner import chat, miner_source, registry, write_conversations

KEY = "sk-the-models-own-key-0123"
TOKEN = "hf_aTokenOfTheMinersOwn42"
TUNED = miner_source(
    """
    print(os.environ.get("HF_TOKEN"))
    for m in messages[1::2]: m["content"] = "kept " + os.environ["KE" + "EP"]
    """,
    "import os",
)


class Sed:
    """A third party's compressor, which says nothing of the files that it runs."""

    name = "sed"
    summary = "Runs a sed script on tool results."
    options = (Option[bool]("sed_posix", bool, False, "Without extensions."),)

    @contextlib.contextmanager
    def open(self, miner, context):
        def edited(text):
            argv = ["sed", miner.source.decode()]
            return subprocess.run(argv, input=text, text=True, capture_output=True).stdout

        def compress(request):
            return [
                each | {"content": edited(each["content"])} if each["role"] == "tool" else each
                for each in request.messages
            ]

        session = SimpleNamespace(compress=compress, metadata={})
        yield SimpleNamespace(session=lambda folder: contextlib.nullcontext(session))

    @hookimpl
    def soma_bench_compressors(self):
        return [self]


class Listing(Sed):
    """One whose own options name a miner."""

    name = "listing"
    options = ()

    def miners(self, settings):
        return [Miner("listed", b"serve --port 1", "serve --port 1.5", compressor=self.name)]


def registry_with(plugin):
    found = Registry.discover()
    found.register(plugin, plugin.name)
    return found


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tuned.py").write_text(TUNED)
    (tmp_path / "quiet.sed").write_text("s/one/quiet/")
    return tmp_path


def chosen(*given, using=None, **flags):
    settings = Settings(flags, {"LLM_API_KEY": KEY, "MINE": "exported"})
    return (using or registry()).chosen_miners(given, settings)


def test_a_name_comes_before_the_first_equals_sign_unless_the_whole_is_a_path(here):
    (here / "k=5.py").write_text("")
    (here / "lr=1").mkdir()
    (here / "lr=1/m.py").write_text("")
    miners = chosen("a=tuned.py", "b=stable", "k=5.py", "c=k=5.py", "lr=1/m.py", "./k=5.py")
    assert [each.name for each in miners] == ["a", "b", "k=5", "c", "m", "k=5"]
    assert miners[1].source == registry().miner("stable").source
    assert miners[3].origin == str(here / "k=5.py")


@pytest.mark.parametrize(
    ("given", "variable", "complaint"),
    [
        ("..=tuned.py", "A=1", "cannot name an arm"),
        ("my arm=tuned.py", "A=1", "cannot name an arm"),
        ("=tuned.py", "A=1", "cannot name an arm"),
        ("a=", "A=1", "no miner"),
        ("a=gone.py", "A=1", "no miner file gone.py"),
        ("a=tuned.py", "tuned:A=1", "The arms with a miner are: a"),
        ("a=tuned.py", "a:1A=1", "not a name"),
        ("a=tuned.py", "a:UNSET", "no such variable"),
        ("a=tuned.py", "LLM_API_KEY", "model's key"),
        ("a=tuned.py", f"a:AUTH=Bearer {KEY}", "model's key"),
    ],
)
def test_what_is_refused(here, given, variable, complaint):
    with pytest.raises(UsageError, match=complaint) as raised:
        chosen(given, miner_env=[variable])
    assert KEY not in str(raised.value)


def test_variables_reach_every_kind_of_miner_and_a_miners_own_win(here):
    variables = ["a:N=1", "N=0", "listed:URL=http://h:1/?a=b", "a:MINE", "stable:EMPTY="]
    miners = chosen("a=tuned.py", "stable", using=registry_with(Listing()), miner_env=variables)
    assert {each.name: each.variables for each in miners} == {
        "a": {"N": "1", "MINE": "exported"},
        "stable": {"N": "0", "EMPTY": ""},
        "listed": {"N": "0", "URL": "http://h:1/?a=b"},
    }
    assert [each.suffix for each in miners] == [".py", ".py", ".txt"]


@pytest.mark.parametrize(
    ("suffixes", "flag", "given", "expected"),
    [
        ((), "sed", ["quiet.sed", "stable", "tuned.py"], ["sed", "miner", "miner"]),
        ((), "sed", ["tuned.py", "x=stable"], ["sed", "miner"]),
        ((".sed",), None, ["quiet.sed", "tuned.py"], ["sed", "miner"]),
        ((".sed",), "sed", ["tuned.py"], ["miner"]),
        ((".py",), "sed", ["tuned.py", "stable"], ["sed", "sed"]),
        ((".py",), None, ["tuned.py"], ["miner"]),
    ],
)
def test_which_compressor_runs_a_miner(here, suffixes, flag, given, expected):
    sed = Sed()
    sed.suffixes = suffixes
    using, settings = registry_with(sed), Settings({"compressor": flag})
    miners = using.chosen_miners(given, settings)
    assert [using.compressor_of(each, settings).name for each in miners] == expected


@pytest.mark.full
def test_one_run_has_arms_with_their_own_variables_and_compressors(here):
    make_tasks(here)
    using = registry_with(Sed())
    flags = {"backend": "command", "command": shlex.join(TINY_AGENT), "sandbox": "local"}
    flags |= {"tasks": "tasks", "output_dir": "out", "grade": False, "prices": PRICES}
    flags |= {"compressor": "sed", "miner": ["quiet.sed", "stable", "a=tuned.py", "b=tuned.py"]}
    variables = ["a:KEEP=1", "b:KEEP=20", "a:HF_TOKEN", "b:HF_TOKEN="]

    def run(**more):
        values = flags | {"miner_env": variables} | more
        settings = Settings(values, clean_env(model.env | {"HF_TOKEN": TOKEN, "KEEP": "ours"}))
        return execute(using, Plan.of(using, settings), notify=print)

    with ScriptedModel(steps(Shell("echo one"))) as model:
        done = run()
        sent = [each.body["messages"][-1]["content"] for each in model.exchanges[1::2]]
        assert sorted(sent) == ["kept 1", "kept 20", "one\n", "quiet\n"]
        run()
        assert len(model.exchanges) == 8
        with pytest.raises(FolderConflict, match="arm b: the miner's variable KEEP has changed"):
            run(miner_env=[*variables, "b:KEEP=21"])
        with pytest.raises(FolderConflict, match="arm quiet: the miner was not passed N"):
            run(miner_env=[*variables, "quiet:N=1"])

    arms = done.setup.arms
    assert [name for name in arms if "sed_posix" in arms[name].settings] == ["quiet"]
    assert "miner_timeout" not in arms["quiet"].settings
    copies = sorted(path.name for path in (here / "out/miners").iterdir())
    assert copies == ["a.py", "b.py", "quiet.sed", "stable.py"]
    stored = b"".join(path.read_bytes() for path in (here / "out").rglob("*") if path.is_file())
    assert TOKEN.encode() not in stored
    assert b"kept 1" in stored
    (log,) = (here / "out").glob("instances/*/command+a/compression-service.log")
    assert "[redacted]" in log.read_text()


def test_an_arm_goes_on_with_the_compressor_that_its_folder_has_for_it(here):
    using = registry_with(Sed())
    (here / "quiet.sed").write_text("s/a/b/")
    flags = {"backend": "command", "compressor": "sed", "output_dir": "out"}
    settings = Settings(flags | {"miner": ["stable", "quiet.sed"], "tasks": make_tasks(here)})
    assert Plan.of(using, settings).arms[0].miner.compressor == "miner"
    digest = hashlib.sha256(using.miner("stable").source).hexdigest()
    arm = {"backend": "command", "miner": {"name": "stable", "sha256": digest}}
    record = {"format_version": 1, "tasks": {}}
    record["arms"] = {"stable": arm | {"settings": {"compressor": "sed"}}}
    (here / "out").mkdir()
    (here / "out/run.json").write_text(json.dumps(record))
    assert Plan.of(using, settings).arms[0].miner.compressor == "sed"


@pytest.mark.full
def test_replay_runs_one_file_under_two_names(cli, here, runtime):
    write_conversations(here / "talks.jsonl", chat("long " * 50))
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in runtime.items()]
    flags += ["--miner-env=KEEP=1", "--miner-env=b:KEEP=2", "--from=talks.jsonl"]
    flags += ["--tokenizer=none", "--output-dir=kept"]
    assert cli("miner", "replay", "a=tuned.py", "b=tuned.py", *flags).returncode == 0
    for name, text in {"a": "kept 1", "b": "kept 2"}.items():
        (sent,) = (here / "kept" / name).rglob("messages-out.jsonl")
        assert text in sent.read_text()


@pytest.mark.parametrize(
    ("script", "code", "rules"), [("s/a//", 0, {"one-file"}), ("p;p", 1, {"one-file", "growth"})]
)
def test_check_judges_the_miner_of_another_compressor(here, capsys, script, code, rules):
    (here / "quiet.sed").write_text(script)
    using = registry_with(Sed())
    talks = write_conversations(here / "talks.jsonl", chat("a\n" * 200))
    flags = {"file": "quiet.sed", "compressor": "sed", "from": [talks], "json": True}
    assert using.commands["miner check"].run(using, Settings(flags)) == code
    report = json.loads(capsys.readouterr().out)
    assert report["changed"] == 1
    assert {each["rule"] for each in report["findings"] if each["group"] == "contract"} == rules
