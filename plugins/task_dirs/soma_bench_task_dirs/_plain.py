"""Plain folders: a repository in `repo/`, and commands that must succeed in it."""

from pathlib import Path, PurePosixPath

from attrs import field, fields_dict, frozen

from soma_bench import Environment, Grading, Task
from soma_bench.fields import unknown_fields
from soma_bench_task_dirs._document import Document
from soma_bench_task_dirs._forms import NO_COMMANDS, Commands, Number, Text, Texts
from soma_bench_task_dirs._images import Images
from soma_bench_task_dirs._parts import GRADER, required_instruction, solution_of
from soma_bench_task_dirs._task_folder import TaskFolder


@frozen
class _TaskFile:
    instruction: Text = None
    checks: Commands = field(factory=list)
    protected_paths: Texts = field(factory=list)
    image: Text = None
    max_agent_timeout_sec: Number = None
    max_test_timeout_sec: Number = None


def plain_task(document: Document, task_folder: TaskFolder, images: Images) -> Task:
    """The task of a `task.yaml` with `checks`."""
    folder = task_folder.path
    _refuse_unknown_fields(document)
    given = document.read(_TaskFile)
    if not given.checks:
        document.fault("checks", NO_COMMANDS)
    repo = folder / "repo"
    if not repo.is_dir():
        task_folder.problems.add(repo, "missing; it holds the files that the agent works on")
    if outside := [name for name in given.protected_paths if not _is_in(repo, name)]:
        document.fault("protected_paths", "; ".join(f"{n!r} is not in {repo}" for n in outside))
    return Task(
        instance_id=folder.name,
        prompt=required_instruction(document, given.instruction),
        environment=Environment(image=images.name(folder, given.image), files=repo),
        grading=Grading(
            grader=GRADER,
            data={"checks": given.checks, "protected_paths": given.protected_paths},
            timeout=given.max_test_timeout_sec,
        ),
        timeout=given.max_agent_timeout_sec,
        gold_script=solution_of(folder / "solution.sh"),
    )


def _refuse_unknown_fields(document: Document) -> None:
    """A misspelt `protected_paths` would leave the tests open to the agent."""
    for name, meant in unknown_fields(document.data, _TaskFile):
        if meant:
            document.fault(name, f"unknown field; did you mean {meant}?")
        else:
            document.fault(name, f"unknown field; use {', '.join(fields_dict(_TaskFile))}")


def _is_in(repo: Path, name: str) -> bool:
    path = PurePosixPath(name)
    return not path.is_absolute() and ".." not in path.parts and (repo / name).exists()
