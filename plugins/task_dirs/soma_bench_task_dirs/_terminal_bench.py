"""Terminal-Bench folders: a `task.yaml`, a Dockerfile and `run-tests.sh`."""

from attrs import frozen

from soma_bench import Grading, Task
from soma_bench_task_dirs import _parts
from soma_bench_task_dirs._document import Document
from soma_bench_task_dirs._forms import Label, Number, Text
from soma_bench_task_dirs._images import Images


@frozen
class _TaskFile:
    instruction: Text = None
    parser_name: Text = None
    image: Text = None
    max_agent_timeout_sec: Number = None
    max_test_timeout_sec: Number = None
    difficulty: Label = None
    category: Label = None


def terminal_bench_task(document: Document, images: Images) -> Task:
    """The task of a `task.yaml` without `checks`. Its faults are added to the document's."""
    folder = document.folder
    given = document.read(_TaskFile)
    parser = (given.parser_name or "pytest").strip()
    script = _parts.grading_script(folder / "run-tests.sh", parser, document.problems)
    needs = _parts.other_services(folder, document.problems)
    environment = images.environment(folder, given.image, context=folder)
    if not needs:  # a task of several services keeps its Dockerfiles elsewhere
        images.check_can_start(environment, folder, document.problems)
    tests = folder / "tests"
    return Task(
        instance_id=folder.name,
        prompt=_parts.required_instruction(document, given.instruction),
        environment=environment,
        grading=Grading(
            grader=_parts.GRADER,
            data=script | {"needs": needs},
            files=tests if tests.is_dir() else None,
            timeout=given.max_test_timeout_sec,
        ),
        timeout=given.max_agent_timeout_sec,
        gold_script=_parts.text_of(folder / "solution.sh"),
        info=_parts.labels(difficulty=given.difficulty, category=given.category),
    )
