"""Where a task folder's agent works."""

from __future__ import annotations

import re
from pathlib import Path

from attrs import field, frozen

from soma_bench import Environment, UsageError
from soma_bench.files import read_text
from soma_bench_rows import SWEBENCH_ACTIVATION, swebench_id
from soma_bench_task_dirs.document import Document

# Terminal-Bench keeps these beside the Dockerfile, where `COPY .` would hand them to the agent.
_ANSWERS = ("tests", "run-tests.sh", "solution", "solution.sh", "solution.yaml")


def _check_template(_self: object, _field: object, template: str | None) -> None:
    if template and re.search("[{}]", _fill(template, "")):
        raise UsageError(
            f"--image-template is {template!r}; it may hold {{task_name}} and {{swebench_id}}."
        )


@frozen
class Images:
    template: str | None = field(validator=_check_template)
    required: bool
    """Whether a task with neither an image nor files of its own is a fault."""

    def name(self, folder: Path, named: str | None) -> str | None:
        return _fill(self.template, folder.name) if self.template else named and named.strip()

    def environment(self, document: Document, named: str | None, context: Path) -> Environment:
        """The template's image, else the one that the task names, else its Dockerfile's."""
        folder = document.path.parent
        image = self.name(folder, named)
        dockerfile = context / "Dockerfile"
        recipe = read_text(dockerfile) if dockerfile.is_file() else ""
        build = context if recipe and not image else None
        # A Dockerfile copies what it needs itself.
        files = folder / "repo" if (folder / "repo").is_dir() and not recipe else None
        if self.required and not (image or build or files):
            message = "missing; add it, or name the task's image with --image-template"
            document.problems.add(dockerfile, message)
        return Environment(
            image=image,
            build=build,
            files=files,
            exclude=_ANSWERS if build == folder else (),
            activation=SWEBENCH_ACTIVATION if "sweb.eval." in f"{image} {recipe}" else "",
        )


def _fill(template: str, name: str) -> str:
    return template.replace("{task_name}", name).replace("{swebench_id}", swebench_id(name))
