"""The classic flags and variables, in the runner's terms."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve

from soma_bench import Registry, Settings, Task, UsageError, options
from soma_bench_classic import _options
from soma_bench_classic._tasks import Lookup
from soma_bench_classic._variables import all_options, say, screened

_EVERY_AGENTS = (_options.RUN_ID_HEADER.name, _options.IGNORE_API_KEY.name)
_MINER_IMAGE_OPTIONS = ("miner_image", "miner_build_context", "miner_rebuild")
_HARNESS_OPTIONS = ("swerebench_cache_level", "swerebench_max_workers", "swerebench_run_id_prefix")
_USUAL_PLUGIN = Path("../SOMA-plugin")
_DEFAULT_TIMEOUT = 3600
_SECONDS_TO_WIND_DOWN = 60


class Named:
    """Other plugins' settings, which this one knows only by name."""

    def __init__(self, registry: Registry, settings: Settings) -> None:
        self._options = {option.name: option for option in all_options(registry)}
        self._settings = settings

    def __getitem__(self, name: str) -> Any:
        return self._settings[self._options[name]] if name in self._options else None

    def origin(self, name: str) -> str | None:
        return self._settings.origin(self._options[name]) if name in self._options else None


def translated(registry: Registry, settings: Settings, backend: str) -> Settings:
    registry.backends[backend]  # refuses an unknown one
    for name, value in settings.values.items():
        foreign = name.startswith(("copilot_", "openclaw_")) and not name.startswith(backend)
        if foreign and value is not None and name not in _EVERY_AGENTS:
            say(f"--{name.replace('_', '-')} has no effect on a run of {backend}.")
    settings = screened(registry, settings, backend)
    settings = settings.replace(backend=backend, **dict(_for_every_agent(settings)))
    if backend == "copilot":
        settings = settings.replace(**dict(_for_copilot(registry, settings)))
    if backend == "openclaw":
        settings = settings.replace(**dict(_for_openclaw(registry, settings)))
    return settings


def ready_to_grade(tasks: Sequence[Task], registry: Registry, settings: Settings) -> list[Task]:
    """The tasks with the grader that the flags ask for, and all that it needs."""
    named = Named(registry, settings)
    fork = named.origin("swerebench_harness_root") or named.origin("swerebench_harness_python")
    graded = settings[options.GRADE] and any(t.grading.grader == "swebench" for t in tasks)
    for name in () if fork and graded else _HARNESS_OPTIONS:
        if origin := named.origin(name):
            say(f"{origin} has an effect only when a harness root or Python grades a patch.")
    if not graded:
        if fork:
            say(f"{fork} has an effect only on SWE-bench tasks, with {_options.GRADE.flag}.")
        return list(tasks)
    lookup = Lookup(registry, settings)
    change = _with_own_harness if fork else lambda task: _with_test_script(task, lookup)
    return [change(task) if task.grading.grader == "swebench" else task for task in tasks]


def _with_own_harness(task: Task) -> Task:
    return evolve(task, grading=evolve(task.grading, grader="swebench_harness"))


def _with_test_script(task: Task, lookup: Lookup) -> Task:
    """Older manifests lack the columns that swebench 5 grades with; their dataset has them."""
    if task.grading.data.get("eval_script") or not task.info.get("benchmark"):
        return task
    try:
        whole = lookup.find(task.instance_id, benchmark=task.info["benchmark"])
    except UsageError as error:
        cause = f"{task.instance_id} can only be graded with its row of {task.info['benchmark']}"
        raise UsageError(f"{cause}. {error}") from None
    data = {**whole.grading.data, **task.grading.data}
    return evolve(task, grading=evolve(task.grading, data=data))


def _for_every_agent(settings: Settings) -> Iterator[tuple[str, Any]]:
    yield "grade", settings[_options.GRADE]
    yield "hints", True
    if timeout := settings[_options.GRADE_TIMEOUT]:
        yield "grade_timeout", timeout
    if (namespace := settings.values.get("swerebench_namespace")) is not None:
        yield "image_namespace", settings.values.get("image_namespace", namespace)
    if settings[_options.IGNORE_API_KEY]:
        yield "keyless", True
    if run_id := settings[_options.RUN_ID_HEADER_VARIABLES]:
        yield "header", (*settings[options.HEADER], f"X-Run-Id: {run_id}")
    keep = settings[_options.KEEP_WORKSPACE] or not settings[_options.CLEANUP_REPO]
    if keep and settings.values.get("keep_containers") is None:
        yield "keep_containers", True  # the workspace is in the container
    if origin := settings.origin(_options.MAX_ITERATIONS_VARIABLE):
        say(f"{origin} is only recorded in the plan. --max-calls limits an agent.")


def _for_copilot(registry: Registry, settings: Settings) -> Iterator[tuple[str, Any]]:
    if (limit := settings.origin(_options.COPILOT_TIMEOUT)) and not settings.origin(
        options.TIMEOUT
    ):
        if settings[_options.COPILOT_TIMEOUT] > 0:
            yield "timeout", settings[_options.COPILOT_TIMEOUT]
        else:
            say(f"{limit} cannot lift the time limit. Give it a large number of seconds.")
    image = {
        "miner_rebuild": settings.values.get(_options.AUTOBUILD.name),
        "miner_build_context": settings[_options.BUILD_CONTEXT],
    }
    yield from ((name, value) for name, value in image.items() if value is not None)

    named, script = Named(registry, settings), settings[_options.SCRIPT]
    switches = (_options.USE_SIDECAR, _options.COMPRESSION_ENABLED)
    off = next((settings.origin(each) for each in switches if not settings[each]), None)
    runtime = named["miner_runtime"]
    if off:
        runtime = None
        if script:
            say(f"{off} is false, so the miner {script} does not run.")
    elif script:
        if not script.is_file():
            raise UsageError(f"{settings.origin(_options.SCRIPT)}: there is no file {script}.")
        runtime = runtime if named.origin("miner_runtime") else "container"
        yield from {"miner": (str(script),), "miner_runtime": runtime}.items()
    else:
        # By its path, since a file in the working folder would win over the name.
        yield "miner", (str(registry.miners["identity"].path),)
    origins = [settings.origin(_options.AUTOBUILD), settings.origin(_options.BUILD_CONTEXT)]
    for origin in (
        () if runtime == "container" else [*origins, *map(named.origin, _MINER_IMAGE_OPTIONS)]
    ):
        if origin:
            say(f"{origin} has no effect, since no miner runs in a container.")


def _for_openclaw(registry: Registry, settings: Settings) -> Iterator[tuple[str, Any]]:
    named, variables = Named(registry, settings), settings.environment
    given = {"openclaw_command": named["openclaw_command"]}
    if image := settings[_options.CONTAINER_IMAGE]:
        given["openclaw_gateway_image"] = image
    for name, variable in (
        ("openclaw_command", "SOMA_OPENCLAW_AGENT_ARGS"),
        ("openclaw_gateway_image", "SOMA_OPENCLAW_GATEWAY_IMAGE"),
    ):
        if given.get(name) and variables.get(variable, given[name]) != given[name]:
            say(f"{variable} wins over the flag, as it always has.")
            given[name] = variables[variable]
    yield from given.items()
    image = given.get("openclaw_gateway_image") or named["openclaw_gateway_image"]
    if "openclaw" in (image or "") and not named.origin("openclaw_version"):
        say(
            f"OpenClaw {named['openclaw_version']} runs, not the release in the image {image}. "
            "--openclaw-version chooses another."
        )

    asked = re.findall(r"--timeout[= ]+(\d+)", given["openclaw_command"])
    if asked and int(asked[-1]) >= _DEFAULT_TIMEOUT and not settings.origin(options.TIMEOUT):
        yield "timeout", int(asked[-1]) + _SECONDS_TO_WIND_DOWN

    enabled = settings[_options.PLUGIN_ENABLED]
    if enabled is False and not settings.values.get("openclaw_plugin_path"):
        yield "openclaw_disable_plugin", True
    elif not named["openclaw_plugin_path"] and not named["openclaw_disable_plugin"]:
        if (_USUAL_PLUGIN / "openclaw.plugin.json").is_file():
            say(f"Using the plugin {_USUAL_PLUGIN.resolve()}.")
            yield "openclaw_plugin_path", _USUAL_PLUGIN.resolve()
        elif enabled:
            raise UsageError(
                "SOMA_OPENCLAW_PLUGIN_ENABLED is true, but no plugin is named. "
                "Give --openclaw-plugin-path."
            )
