"""The help is short, hides nothing for good, and has examples that work."""

import re
import shlex
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from soma_bench import Command, Option, Registry, UsageError, hookimpl
from soma_bench._cli.flags import flags_of
from soma_bench._cli.tree import build
from support.core import make_tasks


class Extra:
    """A third party's plugin that says nothing about the help."""

    @hookimpl
    def soma_bench_commands(self):
        depth = Option("depth", int, 3, "How deep [in metres].", env=("DIG_DEPTH",))
        return [Command("dig", "Dig a hole.\n\nIt is slow.", print, [depth], uses=["backend"])]

    @hookimpl
    def soma_bench_backends(self):
        speed = Option("mole_speed", int, 1, "How fast it digs.")
        return [SimpleNamespace(name="mole", summary="Digs.", options=[speed])]


@pytest.fixture(scope="module")
def registry():
    registry = Registry.discover()
    registry.register(Extra(), "extra")
    return registry


@pytest.fixture
def ask(registry, monkeypatch):
    """What the command line prints, or the values that it hands to the command."""
    monkeypatch.setenv("COLUMNS", "80")

    def run(line):
        argv, given = shlex.split(line), []
        app = build(registry, argv, lambda command, flags, values: given.append(values))
        output = CliRunner().invoke(app, argv, prog_name="soma-bench").output
        return given[0] if given else output

    return run


def test_the_main_commands_come_first_and_the_classic_ones_last(ask, registry):
    page = ask("--help")
    listed = re.findall(r"^  (\w[\w-]*(?: \w+)?)  ", page, re.M)
    assert sorted(listed) == [command.name for command in registry.commands]
    assert listed[:5] == ["demo", "doctor", "run", "report", "miner new"]
    classic = [name for name in listed if name.startswith("benchmark")]
    assert listed[-len(classic) - 1 :] == ["dig", *classic]
    assert "Dig a hole.\n" in page and "..." not in page


def test_every_help_is_short_and_help_all_has_every_flag_and_variable(ask, registry):
    everything = ask("--help-all")
    for command in registry.commands:
        short, full = ask(f"{command.name} --help"), ask(f"{command.name} --help-all")
        lines = short.splitlines()
        assert len(lines) <= 80 and max(map(len, lines)) <= 80, command.name
        assert "--help-all" in lines[-1] and "<bool>" not in short + full
        for flag in flags_of(registry, command).values():
            words = {*flag.option.env, *([] if flag.option.positional else flag.names)}
            assert all(word in full and word in everything for word in words), words


def test_a_third_partys_flags_can_be_found(ask):
    assert re.search(r"--depth N +How deep \[in metres\]. Default: 3.\n", ask("dig -h"))
    assert "mole" in ask("run --help") and "--mole-speed" not in ask("run --help")
    for line in ("run --backend mole --help", "run -h --backend=mole", "run --help-all"):
        assert "Backend mole:\n  --mole-speed N" in ask(line)


def test_the_key_is_named_as_a_variable_and_never_as_a_flag(ask):
    assert "LLM_API_KEY" in ask("run --help")
    assert "OPENAI_API_KEY" in ask("run --help-all") and "--api-key" not in ask("run --help-all")


def test_each_example_is_shown_whole_and_has_valid_values(ask, registry):
    shown = ask("--help-all").replace("\\\n", "")
    lines = [" ".join(each.split()) for each in re.findall(r"^  soma-bench (.*)", shown, re.M)]
    declared = [line for command in registry.commands for line in command.examples.values()]
    assert sorted(f"soma-bench {line}" for line in lines) == sorted(declared)
    for line in lines:
        command = next(each for each in registry.commands if line.startswith(f"{each.name} "))
        flags = flags_of(registry, command)
        for name, values in ask(line).items():
            if flags[name].values:
                assert {*values} <= {*flags[name].values, "my_miner.py"}, line


def test_the_first_example_of_run_works(cli, tmp_path, registry):
    make_tasks(tmp_path).rename(tmp_path / "my-tasks")
    (line,) = registry.commands["run"].examples.values()
    ran = cli(*line.split()[1:], "--sandbox", "local")
    assert (ran.returncode, "t00 baseline: unresolved" in ran.stderr) == (0, True), ran.stderr


def test_a_mistyped_command_or_flag_gets_the_near_one(ask):
    assert "Did you mean 'run'?" in ask("rnu")
    assert "Did you mean 'check'?" in ask("miner chek")
    assert "--backend" in ask("run --bakend x")
    with pytest.raises(UsageError, match="Did you mean 'miner replay'"):
        ask("replay")


def test_a_missing_argument_is_shown_with_one_ellipsis(ask):
    said = ask("report")
    assert "Missing argument 'DIR'" in said
    assert said.count("...") == 1
