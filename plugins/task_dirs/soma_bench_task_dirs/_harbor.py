"""Harbor folders: a `task.toml`, `instruction.md`, `environment/` and `tests/test.sh`."""

import re
import shlex
from typing import Annotated, Any

from attrs import evolve, field, frozen

from soma_bench import Environment, Grading, Task
from soma_bench.fields import Form
from soma_bench_task_dirs import _parts
from soma_bench_task_dirs._document import Document
from soma_bench_task_dirs._forms import Label, Number, Text
from soma_bench_task_dirs._images import Images

_Variables = Annotated[dict[str, Any], Form(hint='write a table, such as { NAME = "value" }')]
_REFERENCE = re.compile(r"\$\{(?P<name>\w+)(?::-(?P<default>.*))?\}")
_SIZE = re.compile(r"\s*(?P<number>\d+(?:\.\d+)?) ?(?P<unit>[MG])I?B?\s*")
_MEGABYTES = {"M": 1, "G": 1024}


@frozen
class _Metadata:
    difficulty: Label = None
    category: Label = None


@frozen
class _Agent:
    timeout_sec: Number = None


@frozen
class _Verifier:
    timeout_sec: Number = None
    env: _Variables = field(factory=dict)
    environment_mode: Any = None
    environment: Any = None


@frozen
class _Container:
    docker_image: Text = None
    workdir: Text = None
    cpus: Number = None
    memory: Text = None
    memory_mb: Number = None
    env: _Variables = field(factory=dict)
    gpus: Any = None
    mcp_servers: Any = None


@frozen
class _TaskFile:
    metadata: _Metadata = _Metadata()
    agent: _Agent = _Agent()
    verifier: _Verifier = _Verifier()
    environment: _Container = _Container()


def harbor_task(document: Document, images: Images) -> Task:
    """The task of a `task.toml`. Its faults are added to the document's."""
    folder = document.folder
    given = document.read(_TaskFile)
    instruction = folder / "instruction.md"
    prompt = _parts.text_of(instruction) or ""
    if not prompt.strip():
        document.problems.add(instruction, "missing or empty; the agent is given its text")
    script = _parts.grading_script(folder / "tests" / "test.sh", "reward", document.problems)
    needs = _parts.other_services(folder / "environment", document.problems) + _needs(given)
    return Task(
        instance_id=folder.name,
        prompt=prompt,
        environment=_environment(given.environment, document, images),
        grading=Grading(
            grader=_parts.GRADER,
            data=script | {"env": _values(given.verifier.env), "needs": needs},
            files=folder / "tests",
            timeout=given.verifier.timeout_sec,
        ),
        timeout=given.agent.timeout_sec,
        gold_script=_parts.text_of(folder / "solution" / "solve.sh"),
        info=_parts.labels(difficulty=given.metadata.difficulty, category=given.metadata.category),
    )


def _environment(given: _Container, document: Document, images: Images) -> Environment:
    context = document.folder / "environment"
    place = images.environment(document.folder, given.docker_image, context)
    if not document.is_faulty("environment.docker_image"):
        images.check_can_start(place, context, document.problems)
    activation = [place.activation]
    for name, value in _values(given.env).items():
        activation.append("export " + shlex.quote(f"{name}={value}"))
    return evolve(
        place,
        activation="\n".join(activation).strip(),
        workdir=given.workdir,
        cpus=given.cpus,
        memory=_memory(given, document),
    )


def _memory(given: _Container, document: Document) -> str | None:
    megabytes = given.memory_mb
    if given.memory:
        if size := _SIZE.fullmatch(given.memory.upper()):
            megabytes = float(size["number"]) * _MEGABYTES[size["unit"]]
        else:
            document.fault("environment.memory", f"{given.memory!r} is not a size such as 4G")
    return f"{round(megabytes)}m" if megabytes else None


def _needs(given: _TaskFile) -> list[str]:
    """What the task asks for and no sandbox has, in the words of the grader's refusal."""
    needs = []
    if given.environment.gpus:
        needs.append("a GPU")
    if given.environment.mcp_servers:
        needs.append("MCP servers")
    if given.verifier.environment_mode == "separate" or given.verifier.environment:
        needs.append("a second container for its tests")
    for value in (*given.environment.env.values(), *given.verifier.env.values()):
        reference = _REFERENCE.fullmatch(str(value))
        if reference and reference["default"] is None:
            needs.append(f"your variable {reference['name']}")
    return needs


def _values(variables: dict[str, Any]) -> dict[str, str]:
    """Harbor fills `${NAME}` from the caller's variables, which would hand keys to the agent.

    So `${NAME:-default}` gives its default, and `${NAME}` is left out and counts as a need.
    """
    values = {}
    for name, value in variables.items():
        reference = _REFERENCE.fullmatch(str(value))
        if reference is None:
            values[name] = str(value)
        elif reference["default"] is not None:
            values[name] = reference["default"]
    return values
