"""What makes a task the same as before. Stored runs hold these hashes, so they never change."""

import hashlib
import json
from pathlib import Path
from typing import Any

from attrs import Attribute, asdict, evolve

from soma_bench._model.tasks import Network, Task
from soma_bench.files import folder_sha256

# These say something about a task, and change nothing that an agent or a grader is given.
_LABELS = (
    *("info", "repository", "base_commit", "refusal", "unused_fields", "default_limits"),
    *("inside", "mirror"),
)


def task_sha256(task: Task) -> str:
    """Folders count by their content, so that a task keeps its hash when it is moved.

    Fields at their default are left out, so that a field added later changes no stored hash.
    """
    return _content_sha256(_as_first_hashed(task), task.environment.exclude)


def second_sha256(task: Task) -> str | None:
    """A second hash, for a task with something that counts and that `task_sha256` skips.

    That one drops excluded names at any depth and from every folder, and stored runs hold it.
    But a build drops them only at its top, and hidden tests are copied whole. It also lacks the
    fields that the first release did not read from the same task's files.
    """
    if task != _as_first_hashed(task):
        return _content_sha256(task, exclude=())
    environment, fresh = task.environment, task.grading.environment
    if not environment.exclude:
        return None
    whole = (task.grading.files, fresh and fresh.files, fresh and fresh.build)
    digests = [folder_sha256(folder) for folder in whole if folder]
    if environment.build:
        digests.append(folder_sha256(environment.build, exclude_at_top=environment.exclude))
    return hashlib.sha256(" ".join(digests).encode()).hexdigest() if digests else None


def _as_first_hashed(task: Task) -> Task:
    environment = evolve(task.environment, recipe=None, service=None)
    task = evolve(task, environment=environment, gold_setup=None, network=Network())
    if "agent" in task.default_limits:
        task = evolve(task, timeout=None)
    grading = evolve(task.grading, user=None)
    if "tests" in task.default_limits:
        grading = evolve(grading, timeout=None)
    return evolve(task, grading=grading)


def _content_sha256(task: Task, exclude: tuple[str, ...]) -> str:
    def counts(attribute: "Attribute[Any]", value: object) -> bool:
        return value != attribute.default and attribute.name not in _LABELS

    placeless = task.map_paths(lambda path: Path(folder_sha256(path, exclude)))
    content = asdict(placeless, filter=counts)
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()
