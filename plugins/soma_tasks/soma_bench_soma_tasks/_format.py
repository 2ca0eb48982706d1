"""A SOMA task list's row: the agent works in one image, and another holds the tests."""

from typing import Annotated, Any

from attrs import evolve, field, frozen

import soma_bench_rows as rows
from soma_bench import Environment, Grading, Settings
from soma_bench.fields import FieldReader, Form
from soma_bench.files import Problems, Record
from soma_bench_rows import JsonObject, Word, as_object
from soma_bench_soma_tasks._options import DIND_REPOSITORY
from soma_bench_soma_tasks._published import published_in

_GRADER = "run_tests"
_USUAL_TEST_WORKDIR = "/repo"


@frozen
class _TestImage:
    ref: Word = ""
    workdir: Word = ""
    run_tests: Word = ""
    report_path: Word = ""
    test_command: Word = ""


@frozen
class _Images:
    test: Annotated[_TestImage, Form(before=as_object)] = _TestImage()


@frozen
class _Tests:
    """The SOMA network's validators accept each field of `images.test` at the top too."""

    images: Annotated[_Images, Form(before=as_object)] = _Images()
    test_image: Word = ""
    workdir: Word = ""
    run_tests: Word = ""
    report_path: Word = ""
    test_command: Word = ""


@frozen
class _ForTheGrader:
    """What the grader takes from the row itself, and would find to be wrong only after the run."""

    images: JsonObject = field(factory=dict)
    test_patch: str = ""


class SomaFormat(rows.IssueFormat):
    """A row that is graded by the script in its own test image."""

    name = "soma_tasks"
    summary = "Rows of SOMA task lists, which name an env image and a test image."
    options = (*rows.IssueFormat.options, DIND_REPOSITORY)

    def confidence(self, row: Record, settings: Settings) -> int:
        return 3 if is_soma_row(row) else 0

    def environment_and_grading(
        self, instance_id: str, reader: FieldReader, settings: Settings, benchmark: str | None
    ) -> tuple[Environment, Grading]:
        own = rows.named_image(reader)
        agent = rows.agent_environment(own, reader, settings, "images.env.ref")
        tests = reader.read(_Tests)
        for_tests = _test_environment(tests, reader)
        if repository := published_in(own.image, benchmark, settings):
            for_tests = evolve(for_tests, mirror=f"{repository}:{instance_id}.test")
            if agent.image == own.image:
                agent = evolve(agent, inside=f"{repository}:{instance_id.lower()}")
        grading = Grading(
            grader=_GRADER,
            data=_test_commands(tests) | {"images": reader.read(_ForTheGrader).images},
            environment=for_tests,
        )
        return agent, grading


def is_soma_row(row: Record) -> bool:
    """Whether the row says anything about a test image of its own."""
    reader = FieldReader(row.data, Problems(), row.where)
    tests = reader.read(_Tests)
    return bool(tests.test_image) or tests.images.test != _TestImage() or _is_garbled(reader)


def _is_garbled(reader: FieldReader) -> bool:
    """A test image that cannot be read is still one, and its fault is this format's to name."""
    return reader.is_faulty("images.test.ref") and not reader.is_faulty("images")


def _test_environment(tests: _Tests, reader: FieldReader) -> Environment:
    image = tests.images.test.ref or tests.test_image
    if not image:
        reader.fault("images.test.ref", "missing; name the image that holds the tests")
    workdir = (
        rows.absolute_folder(reader, "images.test.workdir", tests.images.test.workdir)
        or rows.absolute_folder(reader, "workdir", tests.workdir)
        or _USUAL_TEST_WORKDIR
    )
    return Environment(image=image, workdir=workdir)


def _test_commands(tests: _Tests) -> dict[str, Any]:
    """Those that the row gives. The grader has the defaults."""
    image = tests.images.test
    commands = {
        "run_tests": image.run_tests or tests.run_tests,
        "report_path": image.report_path or tests.report_path,
        "test_command": image.test_command or tests.test_command,
    }
    return {name: value for name, value in commands.items() if value}
