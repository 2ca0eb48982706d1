"""Plugins meet core and each other through typed things, and a clash names both owners."""

import math
import pickle
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from soma_bench import (
    Command,
    Compression,
    Ending,
    Evaluation,
    Option,
    Registry,
    Result,
    Role,
    Score,
    Settings,
    UsageError,
    hookimpl,
    options,
)
from soma_bench._cli.flags import flags_of
from soma_bench.files import Problems, dumps, loads
from soma_bench.scores import ScoreSheet
from soma_bench.testing import TINY_AGENT, ScriptedModel, Shell, steps
from soma_bench.testing.fixtures import soma_registry, soma_run, soma_task  # noqa: F401

# ruff: noqa: F811 (fixtures)


def plugin(**offers):
    hooks = {
        f"soma_bench_{kind}": staticmethod(hookimpl(lambda offered=offered: [offered]))
        for kind, offered in offers.items()
    }
    return type("Plugin", (), hooks)()


def component(name, *declared, **members):
    return SimpleNamespace(name=name, summary="For a test.", options=declared, **members)


def backend(name, solve):
    agent = SimpleNamespace(prepare=lambda task: (), solve=solve)
    return component(
        name, needs_model=False, describe=lambda _: {}, open=lambda *_: nullcontext(agent)
    )


DEPTH = Option[int]("depth", int, 1, "How deep.")


def test_two_options_with_one_name_are_refused_with_both_owners():
    registry = Registry()
    registry.register(plugin(backends=component("digger", DEPTH)), "first")
    registry.register(plugin(graders=component("sharer", DEPTH)), "second")
    other = Option[str]("depth", str, "", "Another.")
    with pytest.raises(ValueError, match=r"--depth.*'digger'.*'first'.*'diver'.*'third'"):
        registry.register(plugin(backends=component("diver", other)), "third")
    assert "diver" not in registry.backends
    with pytest.raises(ValueError, match=r"--timeout.*core.*'late'"):
        timeout = Option[str]("timeout", str, "", "Its own.")
        registry.register(plugin(backends=component("late", timeout)), "fourth")


def test_a_commands_option_may_not_take_the_name_of_one_that_it_also_offers():
    registry = Registry()
    registry.register(plugin(backends=component("digger", DEPTH)), "first")
    own = [Option[str]("depth", str, "", "Another.")]
    assert list(flags_of(registry, Command("dig", "Digs.", print, own))) == ["depth"]
    with pytest.raises(UsageError, match=r"--depth.*command 'dig'.*backend 'digger'"):
        flags_of(registry, Command("dig", "Digs.", print, own, uses=("backend",)))


def test_options_are_found_by_their_role():
    registry, limit = Registry(), Option[str]("ram", str, "", "Memory.", role=Role.MEMORY_LIMIT)
    registry.register(plugin(sandboxes=component("box", limit, DEPTH)), "box")
    assert registry.options_with(Role.MEMORY_LIMIT) == [limit]


def test_no_sandbox_is_chosen_unless_it_says_that_it_is_the_default():
    registry = Registry()
    registry.register(plugin(sandboxes=component("open")), "first")
    with pytest.raises(UsageError, match=r"--sandbox.*Installed: open"):
        registry.sandboxes.chosen(Settings())
    registry.register(plugin(sandboxes=component("shut", is_default=True)), "second")
    assert registry.sandboxes.chosen(Settings()).name == "shut"
    assert registry.sandboxes.chosen(Settings({"sandbox": "open"})).name == "open"


@pytest.mark.parametrize("key", ["model", "seconds", "warnings", "tries", "sandbox", "exit_code"])
def test_a_backends_key_that_the_runner_owns_stops_the_run_and_keeps_the_usage(
    soma_registry, soma_task, soma_run, key
):
    def solve(job):
        job.run([*TINY_AGENT, job.prompt], env=job.model.env)
        return Ending(exit_code=0, metadata={key: "mine", "own": 1})

    soma_registry.register(plugin(backends=backend("greedy", solve)), "greedy")
    tasks = [soma_task("Light it.", {"lamp": ""}, "true") for _ in range(2)]
    with ScriptedModel(steps(Shell("true"))) as model:
        run = soma_run(tasks, model, backend="greedy")
    (result,) = run.results
    assert f"Both the runner and the backend 'greedy' write {key!r}" in run.halted
    assert (result.solved, result.usage.calls, result.metadata["own"]) == (None, 2, 1)
    assert result.to_row()["metadata"][key] != "mine"


def test_a_key_of_both_a_compressor_and_a_backend_names_them(
    soma_registry, soma_task, soma_run, tmp_path
):
    session = SimpleNamespace(metadata={"log": "theirs"}, warnings=["From the miner."])
    sidecar = SimpleNamespace(session=lambda folder: nullcontext(session))
    compressor = component("squeezer", open=lambda *_: nullcontext(sidecar))
    agent = backend("logger", lambda job: Ending(metadata={"log": "ours"}))
    soma_registry.register(plugin(backends=agent, compressors=compressor), "both")
    (tmp_path / "mine.py").touch()
    flags = {"backend": "logger", "compressor": "squeezer", "miner": [tmp_path / "mine.py"]}
    with ScriptedModel(steps()) as model:
        run = soma_run([soma_task("Light it.", {"lamp": ""}, "true")], model, **flags)
    assert "the compressor 'squeezer' and the backend 'logger' write 'log'" in run.halted
    assert "From the miner." in run.results[0].warnings


def test_the_warnings_of_a_backend_and_of_a_grader_join_the_rows(
    soma_registry, soma_task, soma_run, monkeypatch
):
    agent = backend("wary", lambda job: Ending(warnings=("From the agent.",)))
    soma_registry.register(plugin(backends=agent), "wary")
    verdict = Evaluation(status="completed", resolved=True, warnings=("From the grader.",))
    monkeypatch.setattr(soma_registry.graders["script"], "grade", lambda _: verdict)
    (result,) = soma_run([soma_task("Light it.", {"lamp": ""}, "true")], backend="wary").results
    assert result.warnings == ("From the agent.", "From the grader.")
    assert result.evaluation == verdict


def test_an_error_keeps_its_parts_also_on_its_way_from_another_machine():
    error = pickle.loads(pickle.dumps(UsageError("a: b", where="x.txt:3", remedy="Mend it.")))
    assert (error.where, error.cause, error.remedy) == ("x.txt:3", "a: b", "Mend it.")
    assert str(error) == "x.txt:3: a: b\nMend it."


def test_problems_that_were_raised_together_are_collected_one_by_one():
    inner, outer = Problems(), Problems()
    inner.add("a:1", "wrong")
    inner.add("a:2", "worse")
    with outer.collecting():
        inner.raise_if_any()
    with outer.collecting("b"):
        raise UsageError("bad")
    assert [(each.where, each.cause) for each in outer] == [
        ("a:1", "wrong"),
        ("a:2", "worse"),
        ("b", "bad"),
    ]


def test_a_value_is_parsed_once(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    settings = Settings({"tasks": "here"})
    first = settings[options.TASKS]
    monkeypatch.chdir("/")
    assert settings.replace(limit=1)[options.TASKS] is first
    assert str(settings.override({options.TASKS: "there"})[options.TASKS]) == "/there"


def test_a_backend_that_only_describes_its_own_compressor_is_refused(
    soma_registry, soma_task, soma_run
):
    agent = backend("older", lambda job: Ending())
    agent.describe = lambda settings: {"plugin": {"name": "mine", "off": {"older_on": False}}}
    soma_registry.register(plugin(backends=agent), "older")
    with pytest.raises(UsageError, match="own_compressor"):
        soma_run([soma_task("Light it.", {"lamp": ""}, "true")], backend="older")


def test_a_row_with_a_plugins_loose_types_reads_back():
    result = Result(
        instance_id="a",
        benchmark_id="a",
        runtime_backend="own",
        arm="own",
        compression=Compression(miner="own", bytes_before=100.0),
        evaluation=Evaluation(status="completed", resolved=True, details={"warnings": 3}),
    )
    assert Result.from_row(loads(dumps(result.to_row()))) == result


@pytest.mark.parametrize("numbers", [{"value": math.nan}, {"value": 5, "no_work": math.inf}])
def test_a_score_that_could_not_be_stored_is_refused(numbers):
    with pytest.raises(ValueError, match="finite"):
        Score(**numbers)


def test_a_further_figure_that_is_no_number_is_left_out_of_the_means():
    details = {"scores": loads('{"recall": 0.5, "precision": NaN}')}
    evaluation = Evaluation(status="completed", details=details)
    result = Result(
        instance_id="t", benchmark_id="t", runtime_backend="b", arm="arm", evaluation=evaluation
    )
    assert ScoreSheet([("arm", result)]).by_task("arm") == {"recall": {"t": 0.5}}
