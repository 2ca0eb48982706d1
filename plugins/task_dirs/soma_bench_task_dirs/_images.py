"""Where a task folder's agent works."""

from __future__ import annotations

import re
from pathlib import Path

from soma_bench import Environment, Registry, Settings, UsageError, is_local
from soma_bench.files import Problems, read_text
from soma_bench_rows import SWEBENCH_ACTIVATION, swebench_id
from soma_bench_task_dirs._options import IMAGE_TEMPLATE

# Terminal-Bench keeps these beside the Dockerfile, where `COPY .` would hand them to the agent.
_ANSWERS = ("tests", "run-tests.sh", "solution", "solution.sh", "solution.yaml")
_DOCKERFILE = "Dockerfile"


class Images:
    """Finds each folder's image, by the user's `--image-template` or by the folder's own files."""

    def __init__(self, registry: Registry, settings: Settings) -> None:
        self._registry = registry
        self._settings = settings
        self._template = settings[IMAGE_TEMPLATE]
        if self._template and re.search("[{}]", _fill(self._template, "")):
            raise UsageError(
                f"{IMAGE_TEMPLATE.flag} is {self._template!r}; "
                "it may hold {task_name} and {swebench_id}."
            )

    def name(self, folder: Path, named: str | None) -> str | None:
        """The template's image, else the one that the task names."""
        if self._template:
            return _fill(self._template, folder.name)
        return named.strip() if named else None

    def environment(self, folder: Path, named: str | None, context: Path) -> Environment:
        """That image, else a build of the Dockerfile in `context`."""
        image = self.name(folder, named)
        dockerfile = context / _DOCKERFILE
        recipe = read_text(dockerfile) if dockerfile.is_file() else ""
        build = context if recipe and not image else None
        # A Dockerfile copies what it needs itself.
        files = folder / "repo" if (folder / "repo").is_dir() and not recipe else None
        is_from_swebench = "sweb.eval." in (image or "") or "sweb.eval." in recipe
        return Environment(
            image=image,
            build=build,
            files=files,
            exclude=_ANSWERS if build == folder else (),
            activation=SWEBENCH_ACTIVATION if is_from_swebench else "",
        )

    def check_can_start(self, place: Environment, context: Path, problems: Problems) -> None:
        """Only a local sandbox can start a task that has neither an image nor files."""
        if place.image or place.build or place.files:
            return
        if not is_local(self._registry.sandboxes.chosen(self._settings)):
            cause = f"missing; add it, or name the task's image with {IMAGE_TEMPLATE.flag}"
            problems.add(context / _DOCKERFILE, cause)


def _fill(template: str, name: str) -> str:
    return template.replace("{task_name}", name).replace("{swebench_id}", swebench_id(name))
