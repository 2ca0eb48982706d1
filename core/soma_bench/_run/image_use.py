"""Which images a run has fetched, and which of them no attempt needs any more."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from soma_bench._model.tasks import Attempt, Environment, Task


class ImageUse:
    """Goes by name, since tasks may share an image, which must then stay until the last of them."""

    def __init__(self, pending: Iterable[Attempt]) -> None:
        self._users = Counter(name for each in pending for name in _images(each.task))
        self._fetched: dict[object, Environment] = {}
        self._gone: set[object] = set()

    def fetched(self, task: Task) -> None:
        """The task's images are on the machine."""
        self._fetched |= {
            name: each for name, each in _images(task).items() if name not in self._gone
        }

    def release(self, attempts: Iterable[Attempt]) -> None:
        """These have ended, or will not be run."""
        self._users.subtract(name for each in attempts for name in _images(each.task))

    def take_unused(self) -> list[Environment]:
        """Each is given once."""
        unused = [name for name in self._fetched if not self._users[name]]
        self._gone.update(unused)
        return [self._fetched.pop(name) for name in unused]


def _images(task: Task) -> dict[object, Environment]:
    used = (task.environment, task.grading.environment)
    return {each.image or each.build: each for each in used if each}
