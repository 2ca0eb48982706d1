"""Folders and packages as miners."""

import json
import pickle
import shlex

import pytest
from attrs import evolve

from soma_bench import MinerError, Plan, Settings, UsageError, execute
from soma_bench.testing import TINY_AGENT, ScriptedModel, Shell, steps
from support import clean_env
from support.core import PRICES, make_tasks
from support.miner import (
    chat,
    context_for,
    miner_source,
    protected,
    registry,
    request,
    write_conversations,
)

KEY = "sk-the-models-own-key-0123"
IMPORT = "from .core import text"
PLAIN = miner_source("pass")
CORE = """from pathlib import Path

def text():
    return Path(__file__).with_name("words.txt").read_text()
"""


def using(imports):
    return miner_source("messages[-1]['content'] = text()", imports)


def package(at, entry="__init__.py", imports=IMPORT):
    files = {"__init__.py": "", "core.py": CORE, "words.txt": "from data", entry: using(imports)}
    return {f"{at}/{name}": text for name, text in files.items()}


FLAT = {"p/core.py": CORE, "p/words.txt": "from data"}
LAYOUTS = {
    "a package": ("p", package("p")),
    "a package that imports itself by name": ("p", package("p", imports="from p.core import text")),
    "a package under no import name": ("my miner-1.2/", package("my miner-1.2")),
    "a package named as a standard one": ("./json", package("json")),
    "a package with an empty __init__": ("p", package("p", "squeeze.py")),
    "a file of a package": ("p/b.py", package("p", "a.py") | package("p", "b.py")),
    "a subpackage": ("p/s", package("p") | {"p/s/__init__.py": using("from ..core import text")}),
    "miner.py": ("p", FLAT | {"p/miner.py": using("from core import text"), "p/old.py": PLAIN}),
    "relative imports alone": ("p", FLAT | {"p/miner.py": using("from .core import text")}),
    "src": ("p", package("p/src/tool") | {"p/tests/test_it.py": PLAIN, "p/setup.py": ""}),
    "a module in src": ("p", package("p/src/tool", "squeeze.py", "from tool.core import text")),
    "an entry over src": ("p", package("p/src/t") | {"p/miner.py": "from t import *"}),
    "a script that borrows": (
        "p",
        package("p/tool") | {"p/try_it.py": "from tool import compress_messages\n1 / 0"},
    ),
    "data by a relative path": (
        "p",
        {"p/data/w": "from data", "p/any.py": using("text = lambda: open('data/w').read()")},
    ),
}


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


def read(given, **flags):
    return registry().miner(given, Settings(flags, {"LLM_API_KEY": KEY}))


def answer(miner, folder, **options):
    """What it makes of a tool's result, after the journey to another machine."""
    miner, context = pickle.loads(pickle.dumps(miner)), context_for(folder / "out", **options)
    context.folder.mkdir(exist_ok=True)
    with (
        registry().compressors["miner"].open(miner, context) as sidecar,
        sidecar.session(context.folder) as session,
    ):
        return protected(session).compress(request(chat("output")))[-1]["content"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_runs_from_its_frozen_copy(write, tmp_path, layout):
    given, files = LAYOUTS[layout]
    write(files)
    miner = read(given)
    write(dict.fromkeys(files, "edited afterwards"))
    assert answer(miner, tmp_path) == "from data"


@pytest.mark.parametrize("given", ["tool", "tool.squeeze"])
def test_an_installed_package_goes_by_its_import_name(write, tmp_path, monkeypatch, given):
    write(package("site/tool", "squeeze.py", "from tool.core import text"))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    miner = read(given)
    write({"site/tool/words.txt": "edited afterwards"})
    assert (miner.name, answer(miner, tmp_path)) == (given, "from data")


def test_a_folder_hides_a_miners_name_only_if_it_holds_code(write):
    write({"stable/notes.txt": "", "mask/miner.py": PLAIN})
    assert not read("stable").files
    assert read("mask").files == {"miner.py": PLAIN.encode()}


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"p/a.py": PLAIN, "p/b.py": PLAIN}, "more than one entry: a.py, b.py. .*miner.py"),
        ({"p/a.py": "x = 1", "p/tests/b.py": PLAIN}, "no entry. .*compress_messages.*src/"),
        ({"p/miner.py": PLAIN, "p/task.yaml": ""}, "is a task"),
        ({"p/miner.py": f"KEY = '{KEY}'\n{PLAIN}"}, "holds your model's key"),
        ({f"p/many/{n}": "" for n in range(2001)}, "more than 2,000 files.*p/many"),
    ],
)
def test_what_is_refused(write, files, complaint):
    write(files)
    with pytest.raises(UsageError, match=complaint):
        read("p")


def test_a_broken_entry_is_not_passed_over_for_another(write, tmp_path):
    write({"p/miner.py": "def compress_messages(:\n", "p/old.py": PLAIN})
    with pytest.raises(UsageError, match=f'File "{tmp_path}/p/miner.py", line 1'):
        answer(read("p"), tmp_path)


def test_large_data_is_granted_in_place_and_a_traceback_has_the_users_paths(
    write, tmp_path, runtime
):
    failing = "import os\ndef text():\n    raise ValueError(os.path.getsize('big/weights'))"
    write(package("p") | {"p/core.py": failing, "p/big/weights": ""})
    with (tmp_path / "p/big/weights").open("wb") as file:
        file.truncate(60_000_000)
    with pytest.raises(UsageError, match=f"(?s)50 MB.*--miner-read {tmp_path}/p/big"):
        read("p")
    options = runtime | {"miner_read": ["p/big"]}
    with pytest.raises(MinerError, match="ValueError: 60000000") as raised:
        answer(read("p", **options), tmp_path, **options)
    assert f'File "{tmp_path}/p/core.py", line 3' in str(raised.value)


def test_only_the_code_that_is_imported_asks_for_variables(write, tmp_path):
    reads = "import os\ndef text():\n    return os.environ['{}']"
    write(package("p") | {"p/core.py": reads.format("LEVEL"), "p/x.py": reads.format("HF_TOKEN")})
    settings = Settings({}, {"LEVEL": "3", "HF_TOKEN": "hf_aTokenOfTheUsersOwn42"})
    assert list(registry().compressors["miner"].describe(read("p"), settings).variables) == [
        "LEVEL"
    ]


def test_code_refers_to_the_files_that_it_imports_or_names(write):
    texts = 'A = "prompts/*.md", "*.csv", "p.lazy", "Keep notes short."'
    write(package("p") | {"p/core.py": f"{CORE}\n{texts}"})
    used = ["core.py", "words.txt", "prompts/a.j2", "deep/b.csv", "lazy.py"]
    names = [*used, "notes.txt", "results.json", "tests/test_core.py"]
    assert [name for name in names if read("p").refers_to(f"p/{name}")] == used


@pytest.mark.parametrize(
    ("code", "used"),
    [
        ("os.listdir(os.path.dirname(__file__))", ["a_1.md", "notes.txt"]),
        ("HERE = Path(__file__).parent\nHERE.glob('*')", ["a_1.md", "notes.txt"]),
        ("resources.files('p').iterdir()", ["a_1.md", "notes.txt"]),
        ("os.walk('.')", ["a_1.md", "notes.txt"]),
        ("open(f'a_{level}.md')", ["a_1.md"]),
        ("open('a_%d.md' % level)", ["a_1.md"]),
        ("RULES = HERE / 'rules'\nRULES.iterdir()", []),
        ("ast.walk(tree), f'{a}.{b}', f'{a}{b}.csv', text.strip('**')", []),
    ],
)
def test_code_refers_to_the_files_that_it_lists_or_whose_names_it_builds(write, code, used):
    write(package("p") | {"p/core.py": f"{CORE}\n{code}"})
    assert [name for name in ("a_1.md", "notes.txt") if read("p").refers_to(f"p/{name}")] == used


PRIVATE = {
    ".env": "A=1",
    "prod.env": "A=1",
    ".git/HEAD": "ref",
    "env/pyvenv.cfg": "",
    "env/lib/x.py": "",
    "lib/__pycache__/x.pyc": "",
    "lib/.cache/x": "",
    "run.log": "",
    "secrets.json": "{}",
    "config.toml": f"key = '{KEY}'",
    "other/t/task.toml": "",
    "other/t/solution.sh": "",
    "rows.jsonl": json.dumps({"instance_id": "a", "problem_statement": "", "patch": "gold"}),
    "old/run.json": "{}",
    "old/output.jsonl": "",
}
LOOKS_AROUND = miner_source(
    """
    look = Path().rglob  # a plain call would make every file count as a part of the miner
    own = sorted(str(path) for path in look("*") if path.is_file())
    originals = [name for name in json.loads(os.environ["NAMES"]) if can_read(name)]
    messages[-1:] = [m | {"content": json.dumps([own, originals])} for m in messages[-1:]]
    """,
    """import json, os
from pathlib import Path

def can_read(name):
    try:
        return open(name).close() is None
    except OSError:
        return False
""",
)


@pytest.mark.full
def test_the_working_folder_as_a_miner_has_nothing_private_and_resumes(write, tmp_path, capsys):
    kept = {"README.md": "", "lib/data.json": "{}", "miner.py": f"{LOOKS_AROUND}\nDATA = 'lib'"}
    write(PRIVATE | kept | {".gitignore": "secrets.json\ndata.json"})
    make_tasks(tmp_path)
    (tmp_path / "answers").symlink_to("other/t/solution.sh")
    names = [str(tmp_path / name) for name in (*PRIVATE, "tasks/t00/task.yaml")]
    flags = {"backend": "command", "command": shlex.join(TINY_AGENT), "sandbox": "local"}
    flags |= {"tasks": "tasks", "grade": False, "prices": PRICES, "miner": ["here=."]}
    flags |= {"miner_env": [f"NAMES={json.dumps(names)}"]}

    def run():
        settings = Settings(flags, clean_env(model.env | {"OPENAI_API_KEY": KEY}))
        return execute(registry(), Plan.of(registry(), settings), notify=print)

    with ScriptedModel(steps(Shell("echo one"))) as model:
        done = run()
        assert json.loads(model.exchanges[-1].body["messages"][-1]["content"]) == [list(kept), []]
        write({name: text + " " for name, text in PRIVATE.items()})
        run()
        assert len(model.exchanges) == 2
        write({"README.md": "edited", "notes.txt": ""})
        flags["repetitions"] = 2
        run()
        assert json.loads(model.exchanges[-1].body["messages"][-1]["content"]) == [list(kept), []]
        assert len(model.exchanges) == 4
        assert "without your changes to README.md, notes.txt" in capsys.readouterr().out
        write({"lib/data.json": "[]", "lib/more.json": ""})
        first, edited = run().setup.arms.values()
        assert edited.miner.files.keys() - first.miner.files.keys() == {
            "lib/more.json",
            "notes.txt",
        }
    copy = done.folder / "miners/here"
    assert read(str(copy)).files == {name: text.encode() for name, text in kept.items()}
    assert len([path for path in copy.rglob("*") if path.is_file()]) == len(kept)
    assert list(done.setup.arms["here"].miner.files) == list(kept)


def test_a_file_that_a_projects_settings_name_is_a_part_of_its_miner(write):
    files = {"p/words.txt": "prompt: short.md", "p/short.md": "", "p/README.md": "see plans.md"}
    write(package("p") | files)
    names = ("p/short.md", "p/README.md", "p/plans.md")
    assert [read("p").refers_to(name) for name in names] == [True, False, False]


def test_the_folders_that_tasks_name_are_no_part_of_a_project(write, tmp_path):
    write(package("p") | {"p/hidden/test.sh": ""})
    (task,) = Plan.of(
        registry(), Settings({"tasks": make_tasks(tmp_path), "backend": "noop"})
    ).tasks
    task = evolve(task, grading=evolve(task.grading, files=tmp_path / "p/hidden"))
    settings = Settings({"backend": "command", "miner": ["p"]})
    assert "p/hidden/test.sh" in read("p").files
    assert "p/hidden/test.sh" not in Plan.of(registry(), settings, tasks=[task]).arms[0].miner.files


@pytest.mark.full
def test_check_says_that_the_network_takes_one_file(write, tmp_path, cli):
    write(package("p") | {"p/core.py": "import os\ntext = lambda: os.environ['SAY']"})
    talks = write_conversations(tmp_path / "talks.jsonl", chat("a b"))
    write({"p/__init__.py": miner_source("for m in messages[1:]: m['content'] = text()", IMPORT)})
    done = cli("miner", "check", "mine=p", "--miner-env=mine:SAY=a", "--from", talks)
    assert "SOMA network takes one file only" in done.stdout
    assert "mine passed. It changed 1 of 2 calls" in done.stdout
