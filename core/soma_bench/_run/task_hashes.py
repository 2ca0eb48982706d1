"""What makes a task the same as before. Stored runs hold these hashes, so they never change."""

import hashlib
import json
from pathlib import Path
from typing import Any

from attrs import Attribute, asdict

from soma_bench._model.tasks import Task
from soma_bench.files import folder_sha256

# These say something about a task, and change nothing that an agent or a grader is given.
_LABELS = ("info", "repository", "base_commit", "refusal")


def task_sha256(task: Task) -> str:
    """Folders count by their content, so that a task keeps its hash when it is moved.

    Fields at their default are left out, so that a field added later changes no stored hash.
    """

    def counts(attribute: "Attribute[Any]", value: object) -> bool:
        return value != attribute.default and attribute.name not in _LABELS

    exclude = task.environment.exclude
    placeless = task.map_paths(lambda path: Path(folder_sha256(path, exclude)))
    content = asdict(placeless, filter=counts)
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()


def overlooked_sha256(task: Task) -> str | None:
    """A second hash, for a task in which `task_sha256` may skip files that count.

    That one drops excluded names at any depth and from every folder, and stored runs hold it.
    But a build drops them only at its top, and hidden tests are copied whole.
    """
    environment, fresh = task.environment, task.grading.environment
    if not environment.exclude:
        return None
    whole = (task.grading.files, fresh and fresh.files, fresh and fresh.build)
    digests = [folder_sha256(folder) for folder in whole if folder]
    if environment.build:
        digests.append(folder_sha256(environment.build, exclude_at_top=environment.exclude))
    return hashlib.sha256(" ".join(digests).encode()).hexdigest() if digests else None
