"""Sandboxes that are started before their attempt needs them."""

import contextlib

import pytest

import soma_bench
from soma_bench import (
    Arm,
    Ending,
    Environment,
    Evaluation,
    Grading,
    InfrastructureError,
    Mount,
    Registry,
    Settings,
    Task,
    UsageError,
    hookimpl,
    options,
)
from soma_bench._builtin.local_sandboxes import open_local
from soma_bench._run import attempt_sandboxes, early_start
from soma_bench._run.preparation import Preparation
from support import eventually
from support.stopping import GiveUp


class Parts:
    """A provider of local sandboxes, an agent and a grader, which note what they are given."""

    name, summary, options, place = "parts", "For a test.", (), "fresh"
    needs_model = calls_model = False

    def __init__(self, folder):
        self.folder = folder
        self.started, self.removed, self.worked_in, self.graded_in = {}, [], [], []
        self.left_at_discard, self.were_warm = [], []
        self.is_early = True
        self.grading_environment = None
        self.warm_up = "touch warm"
        self.mounts = lambda task: ()
        self.on_start = self.on_solve = lambda _: None

    def run(self, count=3, arm="baseline", own_options=(), **flags):
        registry = Registry.discover()
        registry.register(self, "parts")
        registry.register(Provider(self), "provider")
        registry.register(GiveUp(), "rule")
        (self.folder / "repo").mkdir()
        (self.folder / "repo/README").write_text("A repository.\n")
        tasks = [self._task(f"t{number}") for number in range(count)]
        settings = Settings({"sandbox": "noting", "output_dir": self.folder / "out"} | flags)
        arms = [Arm(arm, self.name, options=dict(own_options))]
        plan = soma_bench.Plan.of(registry, settings, tasks=tasks, arms=arms)
        return soma_bench.execute(registry, plan, notify=lambda _: None).results

    def _task(self, name):
        environment = Environment(image=name, files=self.folder / "repo")
        grading = Grading(grader=self.name, environment=self.grading_environment)
        return Task(instance_id=name, prompt="Go.", environment=environment, grading=grading)

    def standing(self):
        """The image and role of each sandbox that has not been removed."""
        specs = [spec for box, spec in list(self.started.items()) if box not in self.removed]
        return sorted((spec.environment.image, spec.role) for spec in specs)

    @hookimpl
    def soma_bench_backends(self):
        return [self]

    @hookimpl
    def soma_bench_graders(self):
        return [self]

    def describe(self, settings):
        return {}

    def open(self, context, sandboxes):
        return contextlib.nullcontext(self)

    def prepare(self, task):
        return self.mounts(task)

    def solve(self, job):
        self.worked_in.append(job.sandbox)
        job.run(["touch", "by-the-agent"])
        self.on_solve(job)
        return Ending(exit_code=0)

    def check(self, task, settings):
        pass

    def warm_up_command(self, task):
        return ["sh", "-c", self.warm_up]

    def grade(self, submission):
        self.graded_in.append(submission.sandbox())
        self.were_warm.append(submission.sandbox().read("warm") is not None)
        is_fresh = submission.sandbox().read("by-the-agent") is None
        return Evaluation(
            status="completed", resolved=is_fresh and submission.attempt.arm.name != "bad"
        )


class Provider:
    name, summary, options = "noting", "For a test.", ()

    def __init__(self, parts):
        self.parts = parts

    @hookimpl
    def soma_bench_sandboxes(self):
        return [self]

    def starts_early(self, settings):
        return self.parts.is_early

    @contextlib.contextmanager
    def open(self, context):
        with open_local() as self.local:
            yield self

    def start(self, spec):
        self.parts.on_start(spec)
        sandbox = self.local.start(spec)
        close = sandbox.close
        sandbox.close = lambda: (close(), self.parts.removed.append(sandbox))
        self.parts.started[sandbox] = spec
        return sandbox

    def fetch(self, environment):
        pass

    def clean(self):
        return []

    def discard(self, environment):
        self.parts.left_at_discard.append(environment.image in dict(self.parts.standing()))


@pytest.fixture
def parts(tmp_path):
    parts = Parts(tmp_path)
    yield parts
    assert parts.standing() == []


def wait_for_the_next(parts, job):
    """Until the sandboxes of the first two tasks stand, and no others."""
    if job.task.instance_id == "t0":
        expected = [(task, role) for task in ("t0", "t1") for role in ("agent", "grader")]
        eventually(lambda: parts.standing() == expected, 20)


def test_an_attempts_sandboxes_start_while_the_agent_before_it_works(parts):
    parts.on_solve = lambda job: wait_for_the_next(parts, job)
    assert [each.solved for each in parts.run()] == [True] * 3
    assert len(parts.started) == len({*parts.worked_in, *parts.graded_in}) == 6


@pytest.mark.parametrize("why", ["provider", "network"])
def test_a_graders_sandbox_waits_if_the_provider_says_so_or_it_has_a_network(parts, why):
    parts.is_early = why != "provider"
    agents_so_far = []

    def note(spec):
        if spec.role == "grader":
            agents_so_far.append(len(parts.worked_in))

    parts.on_start = note
    flags = {"grade_network": "bridge"} if why == "network" else {}
    assert [each.solved for each in parts.run(2, **flags)] == [True] * 2
    assert agents_so_far == [1, 2]


@pytest.mark.parametrize(("end", "is_used"), [("exit 1", True), ("kill -9 $$", False)])
def test_a_warmed_up_sandbox_is_used_unless_its_warm_up_was_killed(parts, end, is_used):
    parts.grading_environment = Environment()
    parts.warm_up = f"touch warm; {end}"
    parts.on_solve = lambda job: eventually(lambda: len(parts.started) == 2, 20)
    assert [each.solved for each in parts.run(1)] == [True]
    assert parts.were_warm == [is_used]


def test_official_verdicts_get_a_sandbox_that_was_not_warmed_up(parts):
    parts.grading_environment = Environment()
    parts.on_solve = lambda job: eventually(lambda: len(parts.started) == 2, 20)
    assert [each.solved for each in parts.run(1, official_verdicts=True)] == [True]
    assert (parts.were_warm, len(parts.started)) == ([False], 2)


def test_a_sandbox_that_died_while_it_waited_costs_no_try(parts):
    def kill_the_idle(job):
        wait_for_the_next(parts, job)
        for sandbox in set(parts.started) - {job.sandbox}:
            if job.task.instance_id == "t0":
                sandbox.close()

    parts.on_solve = kill_the_idle
    assert [(each.solved, each.metadata["tries"]) for each in parts.run(2)] == [(True, 1)] * 2


def test_only_a_start_that_fails_again_fails_its_attempt(parts):
    failed = []

    def fail(spec):
        if spec.environment.image == "t2" or (spec.environment.image == "t1" and not failed):
            failed.append(spec)
            raise InfrastructureError("No room.", retryable=False)

    parts.on_start = fail
    parts.on_solve = lambda job: eventually(lambda: failed, 20)
    first, second, third = parts.run()
    assert first.solved
    assert second.solved
    assert (third.failure.phase, third.failure.message) == ("prepare", "No room.")


@pytest.mark.parametrize("is_one_path", [False, True])
def test_an_agent_gets_the_mounts_that_were_prepared_for_its_own_task(parts, tmp_path, is_one_path):
    source = {}

    def mounts(task):
        path = tmp_path / ("note" if is_one_path else task.instance_id)
        (tmp_path / "new").write_text(task.instance_id)
        (tmp_path / "new").replace(path)
        return [Mount(path, "/note")]

    def note_what_is_mounted(spec):
        # A container keeps the file that it began with, where a local sandbox has a link.
        if spec.mounts:
            source[id(spec)] = spec.mounts[0].source.read_text()

    parts.mounts, parts.on_start = mounts, note_what_is_mounted
    parts.on_solve = lambda job: wait_for_the_next(parts, job)
    parts.run(2)
    assert [source[id(parts.started[box])] for box in parts.worked_in] == ["t0", "t1"]


def test_a_spared_attempts_sandboxes_go_before_their_image(parts):
    parts.on_solve = lambda job: eventually(lambda: len(parts.standing()) == 4, 20)
    assert len(parts.run(arm="bad", max_losses=1, remove_images=True)) == 1
    assert parts.left_at_discard == [False, False]


def test_no_sandbox_starts_early_where_a_prepared_copy_will_take_its_place(parts, monkeypatch):
    def start_prepared(self, spec, key):
        return self.local.start(spec)

    for name in ("start_prepared", "keep_prepared", "remove_prepared"):
        monkeypatch.setattr(Provider, name, start_prepared, raising=False)
    monkeypatch.setattr(Preparation, "snapshot", lambda *_, **__: None)
    assert len(parts.run(1, repetitions=5, grade=False)) == 5
    assert len(parts.started) <= 2  # those that were begun before the first copy was found


def test_a_volume_that_cannot_be_read_fails_only_its_own_attempt(parts, monkeypatch):
    def with_mounts(spec):
        if spec.environment.image == "t1":
            raise PermissionError("Not readable.")
        return spec

    for module in (early_start, attempt_sandboxes):
        monkeypatch.setattr(module, "with_mounts", with_mounts)
    assert [each.solved for each in parts.run(retries=0)] == [True, None, True]


def test_an_arm_cannot_have_a_sandbox_option_that_the_provider_would_not_see(parts, monkeypatch):
    monkeypatch.setattr(Provider, "options", (options.DEFAULT_IMAGE,))
    with pytest.raises(UsageError, match="all arms share the noting sandbox's options"):
        parts.run(own_options={"default_image": "other"})
