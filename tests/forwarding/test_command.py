"""What is refused before anything starts, and what makes a proxy the same arm as before."""

import pickle
import sys

import pytest

from soma_bench import Settings, UsageError
from soma_bench_forwarding._program import Program
from support.miner import registry
from support.proxies import PYTHON, chosen
from support.tasks import folder_of

KEY = "sk-real-0123456789abcdef"


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def identity(command, **flags):
    miner, compressor, settings = chosen(command, **flags)
    return miner.source, compressor.describe(miner, settings)


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        (["sleep {port}"], "must begin with the arm's name"),
        (["sleep --port={port}"], "must begin with the arm's name"),
        (["=sleep {port}"], "must begin with the arm's name"),
        (["baseline=sleep {port}"], "'baseline' is taken"),
        (["a=sleep {port}", "a=sleep 1 {port}"], "'a' is taken"),
        (["a="], "names no program"),
        (["a=PORT={port}"], "names no program"),
        (["a=sleep '{port}"], "quote"),
        (["a=sleep 8080"], "has no {port}"),
        (["a=no-such-program {port}"], "there is no program no-such-program"),
        (["a=plain.py {port}"], "Name its interpreter first"),
        (["a=cd x && sleep {port}"], "no shell reads"),
        (["a=OPENAI_API_KEY=$LLM_API_KEY sleep {port}"], "no shell reads"),
        ([f"a=sleep --key={KEY} {{port}}"], "key is in the command"),
        ([f"a=ANY={KEY} sleep {{port}}"], "key is in the command"),
        (["a=sleep --env-file .env {port}"], "key is in .*env"),
    ],
)
def test_bad_input_is_refused_and_the_key_is_never_quoted(tmp_path, entries, cause):
    folder_of(tmp_path, {".env": f"LLM_API_KEY={KEY}\n", "plain.py": ""})
    settings = Settings({"miner_proxy": entries}, {"LLM_API_KEY": KEY})
    with pytest.raises(UsageError, match=cause) as refusal:
        for miner in registry().chosen_miners([], settings):
            registry().compressor_of(miner, settings).describe(miner, settings)
    assert KEY not in str(refusal.value)


def test_the_places_are_filled_in_words_and_variables_and_other_braces_stay():
    text = """env A={upstream}/v1 sleep \\\r\n --map '{"a": {b}}' --to={upstream} "{{x}}" """
    miner, _, settings = chosen(text, miner_env=["mine:PORT={port}", "A=overruled"])
    travelled = pickle.loads(pickle.dumps(miner))
    command = Program.of(travelled, settings).command.filled(7, "http://u")
    assert command.words[1:] == ["--map", '{"a": {b}}', "--to=http://u", "{{x}}"]
    assert (command.variables["A"], command.variables["PORT"]) == ("http://u/v1", "7")


@pytest.mark.parametrize(
    "form",
    [
        "LICENCE_TOKEN={} sleep",
        "sleep --api-key {}",
        "sleep --api-key={}",
        "sleep --store redis://me:{}@localhost",
        "sh -c 'sleep --api-key {}'",
    ],
)
@pytest.mark.parametrize("secret", ["hunter2", "Zx81kq0PLm5vT7wQ"])
def test_a_secret_is_not_stored_but_its_change_shows(form, secret):
    one, other = (identity(form.format(each) + " {port}") for each in (secret, secret + "X"))
    assert secret not in repr(one) and b"sleep" in one[0]
    assert one != other


@pytest.mark.parametrize(
    ("command", "changed"),
    [
        (f"{PYTHON} src/proxy.py", "src/proxy.py"),
        (f"{PYTHON} src/proxy.py", "src/helper.py"),
        (f"{PYTHON} -m package.server", "package/data.txt"),
        (f"sh -c 'exec {PYTHON} src/proxy.py'", "src/helper.py"),
        ("sh start.sh", "src/helper.py"),
        ("sleep --rules=rules.json", "rules.json"),
        ("RULES=rules.json sleep", "rules.json"),
        ("sleep --rules package/", "package/data.txt"),
        ("sleep src/proxy.js", "src/lib/cut.js"),
        ("./node_modules/.bin/tool", "node_modules/tool/lib.js"),
    ],
)
def test_its_code_and_files_are_its_identity_and_nothing_else_is(tmp_path, command, changed):
    files = {
        "start.sh": '. "$(dirname "$0")/src/inner.sh"\n',
        "src/inner.sh": f"cd src\n[ $# = 0 ] || {PYTHON} proxy.py\n",
        "src/proxy.py": "import helper\n",
        "src/proxy.js": "require('./lib/cut')\n",
        "node_modules/tool/cli.js": "#!/usr/bin/env node\n",
        "package/__init__.py": "",
        "src/unused.py": "",
        changed: "import helper\n",
    }
    folder_of(tmp_path, files)
    (tmp_path / "node_modules/tool/cli.js").chmod(0o755)
    (tmp_path / "node_modules/.bin").mkdir()
    (tmp_path / "node_modules/.bin/tool").symlink_to("../tool/cli.js")
    command += " --root . --log out.log {port}"
    before = identity(command)
    folder_of(tmp_path, {"src/unused.py": "# new", "out.log": "new", "out/run.json": "{}"})
    assert identity(command) == before
    (tmp_path / changed).write_text("import helper  # new\n")
    assert identity(command) != before


def test_a_wrapper_gets_the_code_that_it_names_and_no_other_file(tmp_path):
    names = ["proxy.py", ".env", "notes.txt", "tasks/t/solve.sh", "out/run.json", "out/patch.py"]
    folder_of(tmp_path, dict.fromkeys(names, "") | {"start.sh": f"cat {' '.join(names)} tasks"})
    miner, _, settings = chosen("sh start.sh {port}", tasks="tasks")
    paths = Program.of(miner, settings).code.paths
    assert {each.name for each in paths if tmp_path in each.parents} == {"start.sh", "proxy.py"}


def test_its_variables_and_the_packages_of_its_environment_are_too(tmp_path):
    import venv

    venv.create(tmp_path / "env", symlinks=True)
    packages = tmp_path / "env/lib/python{}.{}/site-packages".format(*sys.version_info)
    (packages / "needed-1.0.dist-info").mkdir()
    command = "env/bin/python -m http.server {port}"
    before = identity(command, miner_env=["LEVEL=1"])
    assert identity(command, miner_env=["LEVEL=1"]) == before
    assert identity(command, miner_env=["LEVEL=2"]) != before
    (packages / "needed-1.0.dist-info").rename(packages / "needed-2.0.dist-info")
    assert identity(command, miner_env=["LEVEL=1"]) != before
