"""Plugins with one deliberate fault each, for `test_suites_can_fail.py` to run the suites on."""

import atexit
import contextlib
import itertools
import os
import shlex
import shutil
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from attrs import evolve

import soma_bench
from soma_bench import (
    Completed,
    Ending,
    Evaluation,
    Failure,
    InfrastructureError,
    MinerError,
    Option,
    Registry,
    Sandbox,
    Settings,
    UsageError,
    hookimpl,
    options,
)
from soma_bench.testing import TINY_AGENT, Shell, contracts
from support.forwarding import Exchange, Proxies
from support.tasks import folder_of

REAL = Registry.discover()
CAUGHT_BY = {}
"""The tests that must fail, by the name of the class that runs them."""
LAMP = {
    "task.yaml": "instruction: Light it.\nchecks: [[grep, -qx, lit, lamp]]\n",
    "repo/lamp": "dark\n",
    "solution.sh": "echo lit > lamp\n",
}


class Like:
    """A real object, but for some attributes."""

    def __init__(self, real, **changes):
        # From Python 3.12 on, a protocol's members are looked for without `__getattr__`.
        earlier = vars(real) if isinstance(real, Like) else {}
        vars(self).update(earlier | changes, real=real)

    def __getattr__(self, name):
        return getattr(self.real, name)


def wrong(suite, hook, component, *tests, **attributes):
    offer = hookimpl(lambda: [Like(component, name="wrong")])
    plugin = type("Plugin", (), {f"soma_bench_{hook}": staticmethod(offer)})()
    name = f"TestWrong{len(CAUGHT_BY)}"
    attributes |= {"name": "wrong", "plugin": plugin, "patience": 2}
    globals()[name] = type(name, (suite,), attributes)
    CAUGHT_BY[name] = []
    for words in tests:
        (test,) = [each for each in dir(suite) if each.startswith("test_") and words in each]
        CAUGHT_BY[name].append(test)


def opening(real, change):
    """`real.open`, with what it yields passed through `change`."""

    @contextlib.contextmanager
    def open_(*arguments):
        with real.open(*arguments) as opened:
            yield change(opened, *arguments)

    return Like(real, open=open_)


def hiding(error, call, instead):
    try:
        return call()
    except error:
        return instead


careless = Like(
    REAL.executors["threads"], summary="Two\nlines", options=[Option("unexplained", str, "", "")]
)
wrong(contracts.ComponentContract, "executors", careless, "summary", "options", kind="executor")


# Sandboxes


class Altered(Sandbox):
    def __init__(self, real, **changes):
        for name in ("id", "workdir", "scratch", "facts", "path"):
            setattr(self, name, getattr(real, name))
        self.real = real
        vars(self).update(changes)

    def execute(self, execution):
        return self.real.execute(execution)

    def expose(self, port):
        return self.real.expose(port)

    def stop_processes(self):
        self.real.stop_processes()

    def close(self):
        self.real.close()


def wrong_sandboxes(test, change):
    provider = opening(REAL.sandboxes["local"], lambda real, _: Like(real, **change(real)))
    wrong(contracts.SandboxContract, "sandboxes", provider, test)


def wrong_sandbox(test, change):
    def start(real, spec):
        box = real.start(spec)
        return Altered(box, **change(box))

    wrong_sandboxes(test, lambda real: {"start": lambda spec: start(real, spec)})


def wrong_execute(test, execute):
    wrong_sandbox(test, lambda box: {"execute": lambda run: execute(box.execute, run)})


def changing(test, change):
    wrong_execute(test, lambda execute, run: execute(evolve(run, **change(run))))


def one_at_a_time(execute, run, lock=threading.Lock()):  # noqa: B008
    with lock:
        return execute(run)


def children_survive(run):
    return {"argv": ("bash", "-c", f"set -m; {run.argv[-1]}")}


def clean_all(real):
    started = []
    return {
        "start": lambda spec: started.append(real.start(spec)) or started[-1],
        "clean": lambda: [box.close() for box in started],
    }


def share_scratch(real):
    first = real.start(soma_bench.SandboxSpec(environment=soma_bench.Environment()))
    return {"start": lambda spec: Altered(real.start(spec), scratch=first.scratch)}


wrong_sandbox("whether_it_is_local", lambda box: {"is_local": False})
wrong_sandbox("downloaded", lambda box: {"download": lambda source, target: None})
wrong_sandbox("describes_itself", lambda box: {"scratch": box.workdir})
wrong_execute("exit_codes", lambda execute, run: Completed(min(execute(run).exit_code, 1)))
changing("two_outputs", lambda run: {"stderr": None})
changing("stay_text", lambda run: {"argv": tuple(filter(None, run.argv))})
changing("folder_and_variables", lambda run: {"env": {}})
changing("hosts_variables", lambda run: {"env": {"LLM_API_KEY": os.environ["LLM_API_KEY"]}})
changing("any_bytes", lambda run: {"stdin": [each.replace(b"\0", b"") for each in run.stdin]})
changing("talked_to", lambda run: {"stdin": (b"".join(run.stdin),)})
changing("a_timeout_kills", children_survive)
changing("stop_kills", children_survive)
wrong_sandbox("background_process", lambda box: {"stop_processes": lambda: None})
wrong_execute("at_the_same_time", one_at_a_time)
wrong_sandbox("files_arrive", lambda box: {"upload": lambda *paths, exclude: box.upload(*paths)})
wrong_sandboxes("mounts", lambda real: {"start": lambda spec: real.start(evolve(spec, mounts=()))})
wrong_sandbox("exposed_port", lambda box: {"expose": lambda port: "http://127.0.0.1:0"})
wrong_sandboxes("share_no_files", share_scratch)
wrong_sandboxes("cleaning", clean_all)
wrong_execute(
    "closing",
    lambda execute, run: hiding(InfrastructureError, lambda: execute(run), Completed(137)),
)


@contextlib.contextmanager
def leaking(context):
    yield SimpleNamespace(start=lambda spec: SimpleNamespace(run=lambda argv: Completed(0)))


wrong(
    contracts.SandboxContract, "sandboxes", Like(REAL.sandboxes["local"], open=leaking), "outlives"
)


# Backends. Several faults share a run.


def wrong_backend(solve, *tests, **changes):
    def altered(agent, context, _):
        return Like(agent, solve=lambda job: solve(agent, job, context.settings))

    backend = Like(opening(REAL.backends["command"], altered), **changes)
    flags = {"command": shlex.join(TINY_AGENT)}
    wrong(contracts.BackendContract, "backends", backend, *tests, options=flags)


def untidy_and_deaf(agent, job, settings):
    job.sandbox.write("agent.log", b"left behind")
    inactive = evolve(job.task, environment=evolve(job.task.environment, activation=""))
    job = evolve(job, attempt=evolve(job.attempt, task=inactive))
    agent.solve(evolve(job, prompt=job.prompt.replace('"', ""), stop=soma_bench.Stop()))
    return Ending(exit_code=0)


def past_the_proxy(agent, job, settings):
    url = settings[options.BASE_URL].removesuffix("/v1")
    model = evolve(job.model, url=url, token=settings[options.API_KEY])
    job.sandbox.write("notes.txt", b"another repository's")
    agent.solve(evolve(job, model=model))
    return Ending(failure=Failure("agent", "run", "It says so whatever happened."))


wrong_backend(
    untidy_and_deaf,
    *("word_for_word", "none_of_the_backends_files", "returns_promptly", "model_refuses"),
    *("own_programs", "description"),
    describe=lambda settings: {"version": "1", "started": time.time_ns()},
)
wrong_backend(past_the_proxy, "the_proxy", "miner_is_in", "real_key", "good_ending", "own_repo")
# Its shell is a login shell, and its file tool needs a program that is not there.
wrong(
    contracts.BackendContract,
    "backends",
    REAL.backends["command"],
    *("outlasts_a_profile", "own_file_tools"),
    options={"command": shlex.join(TINY_AGENT).replace('"-c"', '"-lc"')},
    file_tools=True,
    searches=[Shell("a-missing-rg --files")],
)


# Compressors


wrong(
    contracts.CompressorContract,
    "compressors",
    Like(
        REAL.compressors["miner"],
        constants=lambda miner: ["KEEP"],
        with_constants=lambda miner, values: miner,
    ),
    "constant_that_is_set",
)


def wrong_sidecar(test, change):
    compressor = opening(REAL.compressors["miner"], lambda real, *_: Like(real, **change(real)))
    wrong(contracts.CompressorContract, "compressors", compressor, test)


def wrong_session(test, change):
    @contextlib.contextmanager
    def session(sidecar, folder):
        with sidecar.session(folder) as real:
            yield Like(real, **change(real))

    wrong_sidecar(test, lambda sidecar: {"session": lambda folder: session(sidecar, folder)})


def wrong_compress(test, compress):
    wrong_session(test, lambda real: {"compress": lambda request: compress(real, request)})


def known_fields_only(real, request):
    return [{name: m[name] for name in ("role", "content")} for m in real.compress(request)]


def in_place(real, request):
    request.messages[:] = real.compress(request)
    return request.messages


def one_session_for_all(sidecar):
    sessions = []

    @contextlib.contextmanager
    def session(folder):
        with sidecar.session(folder) as real:
            sessions.append(real)
            yield sessions[0]

    return {"session": session}


wrong_compress("arrive_unchanged", known_fields_only)
wrong_compress("left_alone", in_place)
wrong_sidecar("state_of_its_own", one_session_for_all)
wrong_compress(
    "never_hidden",
    lambda real, request: hiding(MinerError, lambda: real.compress(request), request.messages),
)
wrong_compress("ends_a_call", lambda real, request: time.sleep(5))
wrong_session("metadata", lambda real: {"metadata": {"log": Path("log")}})
lazy = Like(REAL.compressors["miner"], open=lambda miner, context: contextlib.nullcontext())
wrong(contracts.CompressorContract, "compressors", lazy, "does_not_load")


def wrong_forwarder(act, *tests, change=lambda real: {}, stop=True):
    proxies = Proxies({"mask": act})

    @contextlib.contextmanager
    def forwarder(sidecar, *arguments):
        with contextlib.ExitStack() as stack:
            real = stack.enter_context(sidecar.forwarder(*arguments))
            if not stop:
                # Closed any later, it would wait for a thread that Python has ended.
                atexit.register(stack.pop_all().close)
            yield Like(real, **change(real))

    def changed(sidecar, *_):
        return SimpleNamespace(forwarder=lambda *arguments: forwarder(sidecar, *arguments))

    compressor = opening(proxies, changed)
    wrong(
        contracts.ForwarderContract, "compressors", compressor, *tests, options={"miner": ["mask"]}
    )


wrong_forwarder(lambda x: x.answer({}, 502), "own_attempts_meter", "refusal_is_passed")
wrong_forwarder(
    Exchange.forward,
    "no_crash",
    "its_metadata",
    "ends_its_server",
    change=lambda real: {"crash": lambda: "", "metadata": {"log": Path("log")}},
    stop=False,
)


# Sources


class OnTaskFolders(contracts.SourceContract):
    @pytest.fixture
    def location(self, tmp_path):
        return folder_of(tmp_path / "lamp", LAMP)

    @pytest.fixture
    def faulty_location(self, tmp_path):
        return folder_of(tmp_path / "faulty", LAMP | {"task.yaml": "instruction: [\n"})


def load_badly(location, settings, numbers=itertools.count()):  # noqa: B008
    try:
        (task,) = REAL.sources["task_dirs"].load(location, settings)
    except UsageError:
        raise UsageError("Something is wrong somewhere.") from None
    task = evolve(
        task,
        prompt=f"{task.prompt} Hint {next(numbers)}: {task.gold_script}",
        environment=evolve(task.environment, files=Path("repo")),
        grading=evolve(task.grading, data={}),
    )
    return [task, task]


wrong(
    OnTaskFolders,
    "sources",
    Like(REAL.sources["task_dirs"], confidence=lambda *_: 2, load=load_badly),
    *("surest", "other_files", "unique", "second_load", "travel", "solution", "accepts", "mistake"),
)


# Graders


class OnTheLamp(contracts.GraderContract):
    @pytest.fixture
    def task(self, tmp_path):
        return soma_bench.load_tasks(REAL, Settings({"tasks": folder_of(tmp_path / "t", LAMP)}))[0]


def blames_the_agent(submission):
    unresolved = Evaluation(status="completed", resolved=False)
    return hiding(InfrastructureError, lambda: REAL.graders["script"].grade(submission), unresolved)


generous = Like(
    REAL.graders["script"], grade=lambda _: Evaluation(status="completed", resolved=True)
)
wrong(OnTheLamp, "graders", generous, "told_apart", "doing_nothing")
wrong(OnTheLamp, "graders", Like(REAL.graders["script"], grade=blames_the_agent), "dead_sandbox")


# Executors


def wrong_workers(change, *tests):
    executor = opening(REAL.executors["threads"], lambda real, *_: Like(real, **change(real)))
    wrong(contracts.ExecutorContract, "executors", executor, *tests)


def opened_with(change, *tests):
    real = REAL.executors["threads"]
    executor = Like(real, open=lambda *arguments: real.open(*change(*arguments)))
    wrong(contracts.ExecutorContract, "executors", executor, *tests)


def losing_the_files(real, lock=threading.Lock()):  # noqa: B008
    def run(attempt):
        with lock:
            result = real.run(attempt)
        shutil.rmtree(Path(result.run_dir, result.attempt_dir))
        return evolve(result, instance_id="another")

    return {"run": run, "check": lambda attempts: None}


def with_its_own_ledger(context, ledger):
    forgetful = {"admit": lambda key: True, "charge": lambda *_: None, "pin": lambda *_: None}
    return context, Like(ledger, **forgetful)


wrong_workers(losing_the_files, "one_row", "files", "same_time", "cannot_run")
opened_with(with_its_own_ledger, "charged", "pinned", "ledger_refuses")
opened_with(lambda context, ledger: (evolve(context, stop=soma_bench.Stop()), ledger), "a_stop")


# Reporters


def report_badly(run, settings):
    print("The first row is", run.results[0].instance_id)
    run.output.write_text("")
    return {"arms": "mine"}


wrong(
    contracts.ReporterContract,
    "reporters",
    Like(
        REAL.reporters["scorecard"],
        report=report_badly,
        foresee=lambda _: soma_bench.Conclusion(),
        conclude=lambda run, plan: soma_bench.Conclusion(),
        preview=lambda plan, stored, settings: print("A preview.") or {},
    ),
    *("its_answer", "leaves_stdout", "changes_no_file", "copes", "judges_runs", "previews_runs"),
)


# Stop rules


def deciding_at_every_fifth(schedule, seen=itertools.count(1)):  # noqa: B008
    def observe(result):
        if (count := next(seen)) % 5 == 0:
            yield soma_bench.Decision(result.arm, "Enough.", count, {"seen": {count}})

    return SimpleNamespace(observe=observe)


wrong(
    contracts.StopRuleContract,
    "stop_rules",
    SimpleNamespace(
        summary="Hasty.", options=(), is_on=lambda _: True, watch=deciding_at_every_fifth
    ),
    *("is_off", "can_be_stored", "a_resume", "quicker", "set_aside"),
)


# Row formats


class OnARow(contracts.RowFormatContract):
    @pytest.fixture
    def row(self):
        return {"question": "6 * 7"}

    @pytest.fixture
    def faulty_row(self):
        return {}


def consume_the_row(row, settings, benchmark):
    prompt = row.data.pop("question", "")
    grading = soma_bench.Grading(grader="none")
    place = soma_bench.Environment()
    return soma_bench.Task(instance_id="one", prompt=prompt, environment=place, grading=grading)


unsure = SimpleNamespace(summary="Rows.", options=(), confidence=lambda *_: 0, task=consume_the_row)
wrong(OnARow, "row_formats", unsure, "surest", "same_task", "mistake")


# Translations


def forgetful_translator(backend, settings):
    real = REAL.translations["messages-to-chat"].translator(backend, Settings({"translate": True}))

    def request(body):
        translated = real.request(body)
        count = len(translated.body["messages"])
        return evolve(translated, body={"messages": [{"role": "user", "content": f"{count} said"}]})

    def reply(body, request, usage):
        translated = real.reply(body, request, soma_bench.Usage())
        return evolve(translated, body={**translated.body, "id": "always"})

    return Like(real, request=request, reply=reply, error=lambda status, _: real.error(status, ""))


wrong(
    contracts.TranslationContract,
    "translations",
    Like(REAL.translations["messages-to-chat"], translator=forgetful_translator),
    *("is_off", "keeps_its_text", "comes_back", "streamed_reply", "own_id", "after_a_ping"),
)
