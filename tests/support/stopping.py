"""Runs whose attempts take no time, for testing what the runner does between them."""

import contextlib
from collections import Counter

import soma_bench
from soma_bench import (
    Arm,
    Decision,
    Environment,
    Evaluation,
    Failure,
    Grading,
    Option,
    Registry,
    Result,
    Settings,
    Task,
    hookimpl,
)

LOSSES = Option[int | None]("max_losses", int, None, "Give an arm up after this many losses.")
BROKEN = Failure(kind="infrastructure", phase="prepare", message="No image.")


class GiveUp:
    """Decides a miner's arm at its Nth loss."""

    name, summary, options = "give-up", "Gives up on an arm that keeps losing.", (LOSSES,)
    in_random_order = True

    def is_on(self, settings):
        return settings[LOSSES] is not None

    def watch(self, schedule):
        return Losses(schedule)

    @hookimpl
    def soma_bench_stop_rules(self):
        return [self]


class Losses:
    def __init__(self, schedule):
        self.schedule, self.losses = schedule, Counter()

    def observe(self, result):
        self.losses[result.arm] += result.solved is False and result.arm != "baseline"
        if self.losses[result.arm] == self.schedule.settings[LOSSES]:
            tasks = self.schedule.order.index(result.benchmark_id) + 1
            yield Decision(result.arm, "it keeps losing", tasks, {"last": result.benchmark_id})


class Bench:
    """An executor and a grader. Arms whose names begin with `bad` lose, and the others win."""

    name, summary, options, place = "instant", "For a test.", (), "host"

    def __init__(self, folder, rule=None):
        self.folder = folder
        self.registry = Registry.discover()
        self.registry.register(self, "instant")
        self.registry.register(rule or GiveUp(), "rule")
        self.environment = lambda name: Environment()
        self.ran, self.lines, self.prefetched, self.discarded = [], [], [], []
        self.meddle = lambda attempt: {}
        """Is called in each attempt, and gives fields for its result."""

    def plan(self, arms=("baseline", "bad"), tasks=range(20), **flags):
        usual = {"executor": self.name, "sandbox": "local", "concurrency": 1, "retry_delay": 0}
        return soma_bench.Plan.of(
            self.registry,
            Settings(usual | {"output_dir": self.folder} | flags),
            tasks=[self._task(number) for number in tasks],
            arms=[Arm(name, "noop") for name in arms],
        )

    def start(self, *args, **flags):
        self.ran, self.lines, self.prefetched, self.discarded, self.opened = [], [], [], [], False
        plan = self.plan(*args, **flags)
        return soma_bench.execute(self.registry, plan, notify=self.lines.append)

    def _task(self, number):
        name, grading = f"t{number:02}", Grading(grader=self.name)
        return Task(
            instance_id=name, prompt="Go.", environment=self.environment(name), grading=grading
        )

    @hookimpl
    def soma_bench_executors(self):
        return [self]

    @hookimpl
    def soma_bench_graders(self):
        return [self]

    def open(self, context, ledger):
        self.opened, self.ledger = True, ledger
        return contextlib.nullcontext(self)

    def check(self, *_):
        pass

    def prefetch(self, task):
        self.prefetched.append(task.benchmark_id)

    def discard(self, environment):
        self.discarded.append(environment)

    def run(self, attempt):
        self.ran.append(attempt.key)
        task, arm, repetition = attempt.key
        fields = {"evaluation": Evaluation(status="completed", resolved=not arm.startswith("bad"))}
        return Result(
            instance_id=task,
            benchmark_id=task,
            runtime_backend="noop",
            arm=arm,
            repetition=repetition,
            attempt_dir=str(attempt.folder),
            **fields | (self.meddle(attempt) or {}),
        )
