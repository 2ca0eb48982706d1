"""What the kinds of task folder have in common: scripts, Compose files, instructions, labels."""

from pathlib import Path
from typing import Any

from soma_bench.files import Problems, read_text
from soma_bench_task_dirs._document import Document

GRADER = "script"
"""It grades every kind. Its documentation has the form of `Grading.data`."""
_THE_AGENTS_SERVICES = ("client", "main")


def text_of(path: Path) -> str | None:
    """A script or an instruction; None if there is no such file."""
    if not path.is_file():
        return None
    text = read_text(path)
    # Windows line ends are undone, but not those that are data, as in a patch within a script.
    if text.count("\r\n") == text.count("\n"):
        return text.replace("\r\n", "\n")
    return text


def required_instruction(document: Document, instruction: str | None) -> str:
    """The prompt of a `task.yaml`. To have none is a fault."""
    if not instruction:
        document.fault("instruction", "missing or empty")
    return instruction or ""


def grading_script(path: Path, parser: str, problems: Problems) -> dict[str, Any]:
    """The grader's data for a test script, whose output `parser` reads."""
    text = text_of(path)
    if not text:
        problems.add(path, "missing or empty; it grades the task")
    return {"parser": parser, "script": path.name, "script_text": text}


def other_services(folder: Path, problems: Problems) -> list[str]:
    """The need for more containers than one, in words, if a Compose file has it.

    A task that needs what no sandbox has is refused only when it is chosen, by the grader.
    """
    for path in (folder / "docker-compose.yaml", folder / "docker-compose.yml"):
        if not path.is_file():
            continue
        services = Document(path, problems).data.get("services")
        if isinstance(services, dict) and len(services) > 1:
            others = [name for name in services if name not in _THE_AGENTS_SERVICES]
            return [f"the Compose services {', '.join(others)}"]
    return []


def labels(*, difficulty: str | None, category: str | None) -> dict[str, str]:
    """Those that the task has, for `Task.info`."""
    both = {"difficulty": difficulty, "category": category}
    return {name: value for name, value in both.items() if value}
