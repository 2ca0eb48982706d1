"""What the runner does for every backend, and the manual's example of a native program."""

import re
import shlex
import types
from collections import Counter
from contextlib import nullcontext

import pytest
from attrs import evolve

from soma_bench import Arm, Ending, Failure, Plan, Registry, Settings, UsageError, execute, hookimpl
from soma_bench.recording import read_calls
from soma_bench.testing import TINY_AGENT, ScriptedModel, Shell, steps
from soma_bench.testing.fixtures import soma_registry, soma_run, soma_task  # noqa: F401
from support import BASE_IMAGE, ROOT, clean_env
from support.core import POST, PRICES, python_agent
from support.forwarding import Proxies

# ruff: noqa: F811 (fixtures)


@pytest.fixture
def model():
    with ScriptedModel(steps(Shell("echo fixed > answer"))) as started:
        yield started


@pytest.fixture
def task(soma_task):
    return soma_task("Mend it.", {"answer": ""}, "grep -q fixed answer")


class Silent:
    name, summary, options, needs_model = "silent", "Calls nothing.", (), True

    def __init__(self, ending):
        self.agent = types.SimpleNamespace(prepare=lambda task: (), solve=lambda job: ending)

    def describe(self, settings):
        return {}

    def open(self, context, sandboxes):
        return nullcontext(self.agent)

    @hookimpl
    def soma_bench_backends(self):
        return [self]


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        (Ending(exit_code=0), "ended without calling the model"),
        (Ending(failure=Failure("agent", "run", "No such flag.")), "the model. No such flag."),
        (Ending(if_no_call=Failure("infrastructure", "run", "It needs glibc.")), "It needs glibc."),
    ],
)
def test_an_agent_that_never_calls_its_model_gets_no_verdict(
    soma_registry, soma_run, task, model, ending, said
):
    soma_registry.register(Silent(ending), "silent")
    (result,) = soma_run([task], model, backend="silent", prices=PRICES).results
    assert (result.set_aside_for, result.evaluation.resolved) == ("infrastructure", None)
    assert said in result.failure.message


@pytest.mark.parametrize("backend", ["gold", "noop"])
@pytest.mark.parametrize(
    "arm", [{"miner": ["stable"]}, {"miner_proxy": ["p=true {port} {upstream}"]}]
)
def test_a_compressor_on_a_backend_without_a_model_is_refused(soma_run, task, model, backend, arm):
    with pytest.raises(UsageError, match=f"would see no call, since the {backend} backend"):
        soma_run([evolve(task, gold_script="true")], model, backend=backend, **arm)


def test_a_miner_on_an_unmetered_arm_is_refused(soma_registry, task, model, tmp_path):
    miner, command = soma_registry.miner("identity"), {"command": "true"}
    arms = [Arm("own", "command", miner, command, uses_model=False)]
    settings = Settings({"sandbox": "local", "output_dir": tmp_path / "out"}, clean_env(model.env))
    with pytest.raises(UsageError, match=r"would see no call.* own is not metered"):
        execute(soma_registry, Plan.of(soma_registry, settings, tasks=[task], arms=arms))


def test_a_last_arm_that_cannot_open_is_refused_before_the_baseline_runs(
    soma_run, task, model, tmp_path
):
    (tmp_path / "broken.py").write_text("import nowhere")
    flags = {"backend": "command", "command": shlex.join(TINY_AGENT), "prices": PRICES}
    with pytest.raises(UsageError, match="nowhere"):
        soma_run([task], model, baseline=True, miner=["stable", tmp_path / "broken.py"], **flags)
    with pytest.raises(UsageError, match="needs a model"):
        soma_run([task], None, baseline=True, miner=["stable"], **flags)
    assert model.exchanges == []


@pytest.mark.full
def test_an_arm_that_turns_out_not_to_work_stops_and_the_others_go_on(
    soma_registry, soma_task, model, tmp_path
):
    soma_registry.register(Silent(Ending()), "silent")
    arms = [
        Arm("baseline", "command", options={"command": shlex.join(TINY_AGENT)}),
        Arm("bypassed", "command", soma_registry.miner("identity"), {"command": "true"}),
        Arm("unmetered", "command", options={"command": "true"}),
        Arm("broken", "silent"),
    ]
    tasks = [soma_task("Mend it.", {"answer": ""}, "true") for _ in range(4)]
    flags = {"sandbox": "local", "output_dir": tmp_path / "out", "prices": PRICES, "grade": False}
    plan = Plan.of(soma_registry, Settings(flags, clean_env(model.env)), tasks=tasks, arms=arms)
    run = execute(soma_registry, plan, notify=print)
    counts = Counter(result.arm for result in run.results)
    assert counts == {"baseline": 4, "bypassed": 1, "unmetered": 4, "broken": 3}
    assert "The arm bypassed cannot go on" in run.halted
    assert "The arm broken cannot go on" in run.halted


@pytest.mark.full
def test_an_agent_whose_forwarder_kept_its_calls_has_still_called(task, model, tmp_path):
    backend = Silent(None)
    asks = python_agent(POST + 'call("/v1/chat/completions", HELLO).read()')
    backend.agent.solve = lambda job: Ending.of(job.run(asks, env=job.model.env))
    proxies = Proxies({"offline": lambda x: x.answer({"error": "no network"}, 502)}, None)
    registry = Registry.discover()
    registry.register(backend, "silent")
    registry.register(proxies, "test-proxies")
    flags = {"backend": "silent", "test_proxy": ["offline"], "prices": PRICES, "sandbox": "local"}
    settings = Settings(flags | {"output_dir": tmp_path / "out"}, clean_env(model.env))
    (result,) = execute(registry, Plan.of(registry, settings, tasks=[task]), notify=print).results
    assert result.set_aside_for is None


def test_a_refused_route_is_counted_and_calls_are_read_from_their_file(soma_run, task):
    source = POST + 'call("/v1/files", None); call("/v1/chat/completions", HELLO).read()'
    command = shlex.join(python_agent(source))
    with ScriptedModel(steps()) as model:
        run = soma_run([task], model, backend="command", command=command, prices=PRICES)
    (result,) = run.results
    assert result.metadata["refused_routes"] == {"GET /v1/files": 1}
    folder = run.attempt_folder(result)
    (call,) = read_calls(folder / "calls.jsonl")
    assert [call] == list(read_calls(folder))
    assert list(read_calls(folder.with_name("never-began"))) == []
    for wrong in (run.folder, folder.parent, run.folder / "calls.jsonl"):
        with pytest.raises(UsageError, match="neither an attempt's folder nor its calls"):
            list(read_calls(wrong))
    # The manual names each key of a row that `Result.metadata` lacks.
    table = (ROOT / "docs/reference/results.md").read_text().partition("| Field of `Result` |")[2]
    named = set(re.findall(r"`(\w+)`", table.partition("\n\n")[0]))
    assert result.to_row()["metadata"].keys() - result.metadata.keys() <= named


@pytest.mark.docker
def test_the_manuals_native_program_resolves_a_task(soma_registry, soma_run, task, model):
    page = (ROOT / "docs/extending/backend.md").read_text()
    module = types.ModuleType("soma_native")
    exec(re.search(r"# file: soma_native.py\n(.*?)```", page, re.DOTALL)[1], vars(module))
    soma_registry.register(module, "native")
    flags = {"backend": "native", "sandbox": "docker", "default_image": BASE_IMAGE}
    (result,) = soma_run([task], model, prices=PRICES, **flags).results
    assert (result.failure, result.evaluation.resolved, result.summaries) == (None, True, 0)
