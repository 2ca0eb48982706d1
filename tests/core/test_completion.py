"""Tab completion, through the script that a user installs."""

import shlex
import subprocess
from pathlib import Path

import pytest

from soma_bench import ExitCode
from soma_bench._cli import completion
from support import SOMA_BENCH, clean_env
from support.extra_plugin import install_plugin

NOISY_BACKEND = """
import sys, types, soma_bench
print("hello"); print("hello", file=sys.stderr)
@soma_bench.hookimpl
def soma_bench_backends():
    return [types.SimpleNamespace(name="opal", summary="Shines.", options=())]
"""


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("re", "report"),
        ("miner e", "export"),
        ("run --max-c", "--max-calls --max-cost"),
        ("run --no-gr", "--no-grade"),
        ("run --codex", "--codex-version"),
        ("run --help-", "--help-all"),
        ("run --limit 2 --backend co", "codex command copilot"),
        ("run --backend = op", "openclaw"),
        ("run --sandbox l", "local"),
        ("run --executor t", "threads"),
        ("run --preset n", "network"),
        ("run --protect a", "all-user"),
        ("demo --backend op", "openclaw"),
        ("benchmark-solve --agent-name op", "openclaw"),
        ("run --miner m", "mask mine.py more/"),
        ("miner check m", "mask mine.py more/"),
        ("miner replay lean s", "stable"),
        # With no candidates, the shell completes a path.
        ("run --miner more/", ""),
        ("run --tasks m", ""),
    ],
)
def test_a_word_is_completed(words, expected, tmp_path, monkeypatch, capsys):
    (tmp_path / "mine.py").touch()
    (tmp_path / "more").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("_SOMA_BENCH_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "\n".join(["soma-bench", *words.split()]))
    monkeypatch.setenv("COMP_CWORD", str(len(words.split())))
    with pytest.raises(SystemExit):
        completion.answer()
    assert capsys.readouterr().out.split() == expected.split()


def test_bash_completes_a_plugins_name_silently_whatever_is_broken(cli, tmp_path):
    assert cli("--install-completion", "bash", env={"HOME": tmp_path}).returncode == 0
    (tmp_path / ".env").write_text("KEY='never closed\n")
    install_plugin(tmp_path, "import its_missing_sdk", "broken")
    env = clean_env(install_plugin(tmp_path, NOISY_BACKEND))
    script = f"""
        PATH={shlex.quote(str(Path(SOMA_BENCH).parent))}:$PATH
        source .bashrc
        COMP_WORDS=(soma-bench run --backend op) COMP_CWORD=3
        read -r _ _ _ _ function _ < <(complete -p soma-bench)
        $function soma-bench
        echo "${{COMPREPLY[@]}}"
    """
    ran = subprocess.run(["bash", "-c", script], cwd=tmp_path, env=env, capture_output=True)
    assert (ran.stdout, ran.stderr) == (b"opal openclaw\n", b"")


def test_the_script_is_for_the_shell_that_is_named(cli):
    assert "#compdef soma-bench" in cli("--show-completion", "zsh").stdout
    refused = cli("--show-completion=tcsh")
    assert (refused.returncode, "bash, zsh, fish" in refused.stderr) == (ExitCode.USAGE, True)
