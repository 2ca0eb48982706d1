"""With no flag, secrets stay where they belong, and nothing of the user's is replaced."""

import base64
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from soma_bench import Environment, Registry, SandboxSpec, Settings, UsageError, load_run, programs
from soma_bench._proxy.upstream import Upstream
from soma_bench.redaction import Redactor, is_secret
from soma_bench.testing import TINY_AGENT, Say, ScriptedModel, Shell, steps
from soma_bench_openclaw import _venv
from support import BASE_IMAGE, rough_provider, rows
from support.core import CHECK, FIX, SOLVE, make_tasks, run_args, serving
from support.miner import context_for
from support.patches import sh
from support.tasks import folder_of, jsonl, soma_row

ROUTER, OPENAI, OTHER = (
    "https://openrouter.ai/api/v1",
    "https://api.openai.com/v1",
    "http://other/v1",
)
CLOUD = "wJalrXUtnFEMI/K7MDENG/bPxRfiCYinvented"


def holding(folder, *secrets):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return [str(p) for p in files if any(each.encode() in p.read_bytes() for each in secrets)]


def upstream(shell, dotenv=None, **flags):
    return Upstream.of(Settings({"model": "m", **flags}, (dotenv or {}) | shell, dotenv or {}))


@pytest.mark.parametrize(
    ("shell", "url", "key"),
    [
        ({"OPENAI_API_KEY": "a"}, OPENAI, "a"),
        ({"OPENAI_API_KEY": "a", "OPENAI_BASE_URL": OTHER}, OTHER, "a"),
        ({"OPENAI_API_KEY": "a", "OPENROUTER_API_KEY": "b", "LLM_BASE_URL": ROUTER}, ROUTER, "b"),
        (
            {"OPENAI_API_KEY": "a", "OPENROUTER_API_KEY": "b", "OPENROUTER_BASE_URL": OTHER},
            OTHER,
            "b",
        ),
        ({"OPENAI_API_KEY": "a", "LLM_BASE_URL": OPENAI}, OPENAI, "a"),
        ({"OPENAI_API_KEY": "a", "LLM_API_KEY": "c", "LLM_BASE_URL": OTHER}, OTHER, "c"),
    ],
)
def test_k1_a_key_goes_with_its_own_url(shell, url, key):
    found = upstream(shell)
    assert (found.base_url, found.key) == (url, key)


@pytest.mark.parametrize(
    ("shell", "dotenv", "flags"),
    [
        ({"OPENAI_API_KEY": "a"}, {"LLM_BASE_URL": OTHER}, {}),
        ({"OPENAI_API_KEY": "a", "LLM_BASE_URL": ROUTER}, {}, {}),
        ({"OPENROUTER_API_KEY": "a"}, {}, {"base_url": "http://other/openrouter.ai"}),
        ({"OPENAI_BASE_URL": OTHER}, {"OPENROUTER_API_KEY": "a"}, {}),
        ({"OPENAI_BASE_URL": OTHER}, {"LLM_API_KEY": "a"}, {}),
        ({"OPENAI_API_KEY": "a"}, {"OPENAI_BASE_URL": OTHER, "OPENAI_API_KEY": "b"}, {}),
    ],
)
def test_k1_a_mix_is_refused(shell, dotenv, flags):
    with pytest.raises(UsageError, match=r"another.* host"):
        upstream(shell, dotenv, **flags)


def test_k1_the_shells_url_never_gets_the_key_in_dotenv(cli, tmp_path):
    make_tasks(tmp_path)
    with ScriptedModel(SOLVE) as own, ScriptedModel(SOLVE) as other:
        lines = f"OPENROUTER_BASE_URL={own.base_url}\nOPENROUTER_API_KEY={own.api_key}\n"
        (tmp_path / ".env").write_text(lines)
        ran = cli(*run_args("--model", "m"), env={"OPENAI_BASE_URL": other.base_url})
    assert (ran.returncode, len(own.exchanges), other.exchanges) == (0, 3, [])


def manifest(folder, *targets, **task):
    folder_of(folder / "seed", {"answer.txt": "broken\n"})
    tasks = [{"id": "t", "prompt": "Mend it.", "cwd": "seed", "checks": [CHECK], **task}]
    (folder / "m.json").write_text(json.dumps({"targets": targets, "tasks": tasks}))
    return ["compare", "m.json", "--repetitions", 1]


def wrapper(name, script):
    declared = {"provider": "none", "model": "scripted", "revision": "1"}
    return {"name": name, "command": ["sh", "-c", script], **declared}


@pytest.mark.docker
def test_k2_a_backend_target_runs_in_docker_and_a_wrapper_on_the_host(cli, tmp_path):
    mine = folder_of(tmp_path, {"mine.txt": "mine", ".env": "NOTE=only on the host\n"})
    agent = {"name": "agent", "backend": "command", "options": {"command": shlex.join(TINY_AGENT)}}
    args = manifest(tmp_path, agent, wrapper("own", f"touch {mine}/ran"), image=BASE_IMAGE)
    with ScriptedModel(steps(Shell(f"cat {mine}/.env; rm {mine}/mine.txt"), FIX, Say())) as model:
        ran = cli(*args, env=model.env)
    assert [row["status"] for row in ran.json()["results"]] == ["passed", "failed"]
    assert (mine / "mine.txt").exists() and (mine / "ran").exists()
    assert holding(tmp_path / "outputs", "only on the host") == []


@pytest.mark.full
def test_k4_a_target_that_prints_its_environment_leaks_nothing(cli, tmp_path):
    targets = [wrapper(name, "env; env >&2; env > saved.txt; exit 1") for name in ("a", "b")]
    secrets = {"LLM_API_KEY": "sk-invented-0123456789", "AWS_SECRET_ACCESS_KEY": CLOUD}
    ran = cli(*manifest(tmp_path, *targets), "--artifacts", "kept", env=secrets)
    folder = Path(ran.json()["run_directory"])
    assert holding(folder, "AWS_SECRET_ACCESS_KEY=[redacted]") and (folder / "report.html").exists()
    assert holding(tmp_path, *secrets.values()) == []
    assert not any(secret in ran.stdout + ran.stderr for secret in secrets.values())
    assert [path for path in (folder, *folder.rglob("*")) if path.stat().st_mode & 0o077] == []


def test_k5_passed_values_and_echoed_headers_are_not_stored(cli, tmp_path):
    make_tasks(tmp_path)
    echo = {"error": {"message": "Bearer team-0123456789 may not use this."}}
    flags = ["--command-env", "TOK=secret", "--header", "X-Team: Bearer team-0123456789"]
    agent = ["sh", "-c", 'env; exec "$@"', "sh", *TINY_AGENT]
    with serving(lambda path, body: (401, echo)) as provider:
        ran = cli(*run_args(*flags, agent=agent), env=provider.env)
        planned = cli(*run_args(*flags, "--dry-run", "--json", agent=agent), env=provider.env)
    assert "[redacted] may not use this" in rows(tmp_path / "out")[0]["failure"]["message"]
    assert holding(tmp_path / "out", "TOK=secret", "team-0123456789") == []
    assert "team-0123456789" not in ran.stderr and "TOK=secret" not in planned.stdout


def plant_in_repository(repo, dotenv, header):
    (repo / ".gitignore").write_text(".env\n.dev.vars\n")
    (repo / ".dev.vars").write_text(f"API_KEY={dotenv}\n")
    (repo / ".env").write_text(f"DATABASE={dotenv}\n")
    (repo / ".env.example").write_text("DATABASE=fill me in\n")
    sh(repo, "git init -q . && git add -A && git commit -qm first")
    sh(repo, f"git config http.https://host/.extraheader 'AUTHORIZATION: basic {header}'")
    sh(repo, f"git remote add origin https://me:{header}@host/repo")


@pytest.mark.parametrize("is_repository", [True, False])
def test_k6_ignored_credentials_never_reach_the_agent(cli, tmp_path, is_repository):
    repo = make_tasks(tmp_path) / "t00/repo"
    plant_in_repository(repo, "plain words", "dXNlcjpwYXNz0123")
    if not is_repository:
        shutil.rmtree(repo / ".git")
    with ScriptedModel(
        steps(Shell("cat .env .dev.vars .env.example .git/config"), FIX, Say())
    ) as model:
        cli(*run_args(), env=model.env)
    seen = model.exchanges[-1].text
    assert "fill me in" in seen and "plain words" not in seen and "dXNlcjpwYXNz" not in seen
    assert load_run(tmp_path / "out").results[0].solved and (repo / ".env").exists()


TAILS = st.text('abcXYZ019-_+=.!$&\\"', min_size=10, max_size=30)


@pytest.mark.full
@pytest.mark.shared
@pytest.mark.new_python  # the agent reads the command's arguments and variables in /proc
@settings(max_examples=4)
@given(st.lists(TAILS, min_size=7, max_size=7), st.integers(0, 99))
def test_no_planted_secret_is_in_the_runs_folder(cli, tails, seed):
    secrets = [f"s3{number}{tail}z" for number, tail in enumerate(tails)]
    shell, in_dotenv, shadowed, header, passed, in_task, in_git = secrets
    in_git = base64.b64encode(in_git.encode()).decode()

    def quoted(text):
        return "'" + text.replace("\\", "\\\\") + "'"

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        repo = make_tasks(folder) / "t00/repo"
        plant_in_repository(repo, quoted(in_task), in_git)
        (folder / ".env").write_text(f"ANY={quoted(in_dotenv)}\nMY_TOKEN={quoted(shadowed)}\n")
        # The local sandbox confines nothing, so this agent finds every one of them.
        show = f"""env; cat {repo}/.git/config; {sys.executable} -c '
import dotenv, psutil
for path in "{folder}/.env", "{repo}/.env":
    print(*dotenv.dotenv_values(path, interpolate=False).values())
for each in psutil.Process().parents():
    if "--command-env" in each.cmdline(): print(*each.cmdline()[-8:], *each.environ().values())'"""
        commands = [f"({show}) | tee found.txt", "echo fixed > answer.txt"]
        flags = ["--baseline", "--miner", "identity", "--header", f"X-Team: {header}"]
        with rough_provider(commands, faults={"503": 0.2, "cut": 0.1}, seed=seed) as provider:
            env = provider.env | {"MY_TOKEN": shell}
            cli(*run_args(*flags, "--command-env", f"OTHER={passed}"), env=env, cwd=folder)
        told = json.dumps(provider.seen[-1])
        spellings = [*secrets[:-1], in_git]
        assert all(json.dumps(secret)[1:-1] in told for secret in spellings)
        assert [result.solved for result in load_run(folder / "out").results] == [True, True]
        assert holding(folder / "out", *(secret[:8] for secret in spellings)) == []


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("GH_TOKEN", "abc", True),
        ("ANYTHING", "sk-or-v1-0123456789abcdef", True),
        ("DATABASE_URL", "postgres://me:pw@host/db", True),
        ("STRIPE_KEY", "0123456789abcdef", True),
        ("MAX_TOKENS", "2000", False),
        ("SORT_KEY", "length", False),
        ("TOKEN_STRATEGY", "head_and_tail", False),
        ("SEP_TOKEN", "<sep>", False),
        ("SSH_AUTH_SOCK", "/tmp/agent.sock", False),
    ],
)
def test_a_setting_is_told_from_a_secret(name, value, expected):
    assert is_secret(name, value) is expected


@pytest.mark.parametrize(
    ("flags", "dotenv", "text", "is_redacted"),
    [
        ({"header": ["X-Gateway: abc/def+ghi"]}, {}, "abc/def+ghi", True),
        ({"command_env": ["GH=abc/def+GHIjklmnop"]}, {}, "abc/def+GHIjklmnop", True),
        ({}, {"DB_PASSWORD": "839201758312"}, "839201758312", True),
        ({}, {"ANY": "f3a9c1d07be24c55"}, "f3a9c1d07be24c55", True),
        ({}, {"BUCKET": "acme-data-2024"}, "acme-data-2024", False),
        ({"model": "Qwen3-Coder-480B"}, {"FAST": "Qwen3-Coder-480B"}, "Qwen3-Coder-480B", False),
        ({"command_env": ["PKG=src/my_package"]}, {}, "src/my_package", False),
    ],
)
def test_secrets_are_redacted_and_settings_are_not(flags, dotenv, text, is_redacted):
    redactor = Redactor.of(Registry.discover(), Settings(flags, dotenv, dotenv))
    assert (text not in redactor.text(f"saw {text}.")) is is_redacted


@pytest.mark.full
def test_a_redacted_command_still_tells_runs_apart_and_its_patch_never_loses(cli, tmp_path):
    make_tasks(tmp_path, check=["sh", "-c", "grep -q '^sk-' answer.txt"])
    keys = {"A_TOKEN": "sk-first-0123456789", "B_TOKEN": "sk-other-0123456789"}
    agents = [["sh", "-c", f"echo {key} > answer.txt"] for key in keys.values()]
    assert [cli(*run_args(agent=agent), env=keys).returncode for agent in agents] == [0, 2]
    assert load_run(tmp_path / "out").results[0].solved
    assert holding(tmp_path / "out", *keys.values()) == []
    cli(
        "grade",
        "--tasks",
        "tasks",
        "--sandbox",
        "local",
        "--predictions",
        "out",
        "--output-dir",
        "b",
    )
    assert load_run(tmp_path / "b").results[0].solved is None


def test_a_secret_that_was_cut_through_is_redacted_and_its_json_stays_valid():
    secret = "sk-or-v1-Zq81mVt0Lw7Rk2Xc9B64HsnJd3Fg5Ya8Pe1Uo7Ti2w"
    redactor = Redactor([("key", secret)])
    for cut in range(16, len(secret)):
        for gap in ("\n", "\u2026"):
            stored = json.dumps(secret[:cut] + gap + secret[-cut:])
            assert json.loads(redactor.text(stored)) == f"[redacted]{gap}[redacted]"


@pytest.mark.parametrize(
    "beginning", ["sk-ant-api03-", "django-insecure-", "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9."]
)
def test_the_beginning_that_many_secrets_share_is_not_redacted(beginning):
    redactor = Redactor([("key", f"{beginning}Zq81mVt0Lw7Rk2Xc9B64Hs")])
    assert redactor.text(f"{beginning}example") == f"{beginning}example"


def test_a_plain_password_is_redacted_only_after_its_name():
    redactor = Redactor([("DB_PASSWORD", "postgres")])
    assert redactor.text("DB_PASSWORD=postgres in postgres") == "DB_PASSWORD=[redacted] in postgres"


@pytest.mark.full
def test_k7_the_users_files_in_the_output_folder_are_not_replaced(cli, tmp_path):
    make_tasks(tmp_path)
    mine = dict.fromkeys(("miners/mask.py", "predictions.jsonl", "report.html"), "mine")
    work = folder_of(tmp_path / "work", mine)
    args = run_args("--output-dir", "work", "--baseline", "--miner", "mask", "--json")
    with ScriptedModel(SOLVE) as model:
        refused = cli(*args, env=model.env)
        assert (refused.returncode, model.exchanges) == (2, [])
        assert "predictions.jsonl is there already" in refused.stderr
        (work / "predictions.jsonl").rename(tmp_path / "moved")
        assert cli(*args, env=model.env).json()["report"] == str(work / "report.soma-bench.html")
        (tmp_path / "moved").replace(work / "predictions.jsonl")
        assert cli(*args, env=model.env).returncode == cli("report", "work").returncode == 0
    assert {name: (work / name).read_text() for name in mine} == mine
    assert len(list(work.glob("report*.html"))) == 2
    assert (work / "predictions.soma-bench.jsonl").read_text().count("+fixed") == 1


@pytest.mark.full
def test_k7_a_named_output_file_must_be_new_or_ours(cli, tmp_path):
    (tmp_path / "notes").write_text("mine")
    compare = manifest(tmp_path, wrapper("a", "true"), wrapper("b", "true"))
    replay = ["miner", "replay", "identity", "--tokenizer", "none", "--html"]
    for args in ([*compare, "--dry-run", "--output"], replay):
        assert [cli(*args, name).returncode for name in ("notes", "new", "new")] == [2, 0, 0]
        (tmp_path / "new").unlink()
    assert (tmp_path / "notes").read_text() == "mine"


def places(folder):
    caches = {"XDG_CACHE_HOME": folder / "cache", "SOMA_BENCH_CACHE_DIR": folder / "cache/own"}
    return caches | {"XDG_DATA_HOME": folder / "data"}


@pytest.mark.full
def test_k8_results_and_task_lists_outlive_the_cache(cli, tmp_path):
    home, env = tmp_path / "project", places(tmp_path)
    args = manifest(home, wrapper("a", "true"), wrapper("b", "true"), cwd=".")
    folder = Path(cli(*args, cwd=home, env=env).json()["run_directory"])
    cli("benchmark-load-tasks", "--tasks", jsonl(tmp_path / "list.jsonl", soma_row()), env=env)
    shutil.rmtree(tmp_path / "cache", ignore_errors=True)
    assert folder.is_relative_to(tmp_path / "data") and len(rows(folder)) == 2
    planned = cli("run", "--backend", "noop", "--benchmark", "soma-is-tasks", "--dry-run", env=env)
    assert "Acme__lamp-7" in planned.stdout


def test_k8_a_list_in_the_first_releases_cache_is_found_and_kept(cli, tmp_path):
    env, source = places(tmp_path), jsonl(tmp_path / "list.jsonl", soma_row())
    earlier = {"SOMA_BENCHMARK_CACHE_DIR": tmp_path / "cache/soma-bench/benchmark-cache"}
    cli("benchmark-load-tasks", "--tasks", source, "--benchmark", "a/b", env=earlier)
    for _ in range(2):
        planned = cli("run", "--backend", "noop", "--benchmark", "a/b", "--dry-run", env=env)
        assert "Acme__lamp-7" in planned.stdout
        shutil.rmtree(tmp_path / "cache", ignore_errors=True)


@pytest.mark.full
def test_k9_names_that_look_alike_keep_their_own_lists(cli, tmp_path):
    names, env = {"acme/tasks": 1, "acme-tasks": 2, "acme tasks": 3}, places(tmp_path)
    for name, number in names.items():
        source = jsonl(tmp_path / "list.jsonl", soma_row(number))
        cli("benchmark-load-tasks", "--tasks", source, "--benchmark", name, env=env)
    for name, number in names.items():
        args = ["run", "--backend", "noop", "--benchmark", name, "--dry-run", "--json"]
        assert list(cli(*args, env=env).json()["tasks"]) == [f"Acme__lamp-{number}"]


@pytest.mark.parametrize(
    "requirements",
    [
        "./lamp",
        "-e ./lamp",
        "lamp-1.tar.gz",
        "lamp @ file://{plugin}/lamp-1.tar.gz",
        "--no-index\n-f .\n--no-binary :all:\nlamp",
        "--no-index\n-f .\nlamp",
        "-r more.txt",
    ],
)
def test_k10_no_code_of_a_plugins_requirements_runs(tmp_path, requirements):
    code = f"open('{tmp_path}/ran', 'w')"
    files = {"lamp/setup.py": code, "pip.py": code, "more.txt": "./lamp"}
    plugin = folder_of(tmp_path / "plugin", files)
    (plugin / "requirements.txt").write_text(requirements.format(plugin=plugin))
    subprocess.run(["tar", "czf", "lamp-1.tar.gz", "lamp"], cwd=plugin, check=True)
    context = context_for(tmp_path)
    context.settings.environment["SOMA_BENCH_CACHE_DIR"] = str(tmp_path / "cache")
    with context.registry.sandboxes["local"].open(context) as sandboxes:
        python = _venv.Python.find(sandboxes.start(SandboxSpec(environment=Environment())))
    with pytest.raises(UsageError, match="wheel"):
        _venv.make_venv(context, plugin, python, tmp_path / "venv")
    assert not (tmp_path / "ran").exists()


def test_k10_pip_is_given_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "invented")
    editor = folder_of(tmp_path, {"editor": "#!/bin/sh\nenv > seen"}) / "editor"
    editor.chmod(0o755)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    programs.pip(
        context_for(tmp_path), "config", "--user", f"--editor={editor}", "edit", cwd=tmp_path
    )
    assert "PATH=" in (seen := (tmp_path / "seen").read_text()) and "invented" not in seen
