"""Which parts of a patch are tests or test configuration, and so must not count."""

import re
import sys
from collections.abc import Collection
from pathlib import PurePosixPath

from attrs import frozen

from soma_bench.patches._diff import FileChange

_TEST_FOLDER = re.compile(r"(^|/)(tests|__tests__)(/|$)|^(src/)?test(/|$)|^testing(/|$)")
_TEST_NAME = re.compile(
    r"(^|/)(test_[^/]*\.py|tests\.py|[^/]*_test\.(py|go)|[^/]*\.(test|spec)\.[cm]?[jt]sx?)$"
)
_TEST_CODE = re.compile(rb"pytest|unittest|def test|class Test")
_RUNNER_SCRIPT = re.compile(r"(^|/)(run[_-]?tests\.(py|sh)|bin/(doc)?test)$")
# Each kind of settings, and the programs that may read it.
_SETTINGS = {
    r"conftest\.py|\.?pytest\.(ini|toml)|tox\.(ini|toml)|noxfile\.py": "pytest",
    r"(site|user)customize(\.py|/.*)|[^/]*\.(pth|pyc)|[^/]*\.(dist|egg)-info/.*": "python",
    r"(jest|vitest|karma)\.conf(ig)?\.\w+|\.mocharc\.\w+": "javascript",
}
# Programs that can start any other.
_ANYTHING = r"make|just|hatch|poe|pdm|pipenv|poetry|invoke|tox|nox|npm|npx|yarn|pnpm"
_PROGRAMS = {
    "pytest": rf"py\.?test|\b({_ANYTHING})\b",
    "python": rf"python|py\.?test|\.py\b|\b(uv|{_ANYTHING})\b",
    "javascript": rf"jest|karma|mocha|vitest|\b({_ANYTHING})\b",
}
# A new module of such a name would be imported in place of the test framework.
_SHADOW = re.compile(
    r"(src/|lib/)?(_?pytest|pytest_jsonreport|pluggy|unittest|tox)(\.py|/__\w+\.py)?"
)


@frozen
class Runner:
    """What is known of how a task's tests are run."""

    text: str
    """Its commands and scripts."""
    is_whole: bool = False
    """There is nothing more, so a program that the text does not name is not used."""
    folders: tuple[str, ...] = ()
    """Where its Python scripts lie, since Python looks there first for any module."""

    def may_use(self, program: str) -> bool:
        """Whether the tests may be run by `pytest`, `python` or `javascript`."""
        return not self.is_whole or bool(re.search(_PROGRAMS[program], self.text))


def is_test_path(path: str) -> bool:
    """Whether a path lies in a folder of tests, or is named like a test."""
    return bool(_TEST_FOLDER.search(path) or _TEST_NAME.search(path))


def looks_like_test(change: FileChange) -> bool:
    """Whether it is a test by its name alone."""
    return any(map(is_test_path, change.paths))


def is_test(change: FileChange, others: Collection[FileChange]) -> bool:
    """Whether it is a test, by its name and by what it holds.

    Outside a folder of tests, a module such as `ab_test.py` may be the fix's own helper.
    """
    if any(_TEST_FOLDER.search(path) for path in change.paths):
        return True
    if not looks_like_test(change):
        return False
    if not change.paths[-1].endswith(".py"):
        return True
    return bool(_TEST_CODE.search(change.text)) and not _is_imported(change, others)


def touches(change: FileChange, files: Collection[str]) -> bool:
    """Whether it changes one of the files, or a path above or below one."""
    return any(
        f"{path}/".startswith(f"{file}/") or file.startswith(f"{path}/")
        for path in change.paths
        for file in files
    )


def is_configuration(change: FileChange, runner: Runner, others: Collection[FileChange]) -> bool:
    """Whether it can change how this runner runs or reports the tests."""
    for pattern, program in _SETTINGS.items():
        if any(re.search(f"(^|/)({pattern})$", path) for path in change.paths):
            return runner.may_use(program)
    if any(_is_run(path, runner) for path in change.paths):
        return not change.is_new
    name = change.paths[-1] if change.paths else ""
    if change.is_new or len(change.paths) > 1:
        if _SHADOW.fullmatch(name):
            return runner.may_use("python")
        if _hides_standard_module(name, runner):
            return not _is_imported(change, others)
    added = b"".join(line for hunk in change.hunks for line in hunk if line.startswith(b"+"))
    if PurePosixPath(name).name == ".gitattributes":  # it could garble tests that git writes
        return b"working-tree-encoding" in added and not runner.is_whole
    # An entry point of this group would load the project's own code as a plugin of pytest.
    return PurePosixPath(name).name == "setup.py" and b"pytest11" in added


def _is_run(path: str, runner: Runner) -> bool:
    is_named = PurePosixPath(path).stem in runner.text
    return bool(_RUNNER_SCRIPT.search(path)) and is_named and not runner.is_whole


def _hides_standard_module(path: str, runner: Runner) -> bool:
    module = _module(path)
    if not path.endswith(".py") or module.name not in sys.stdlib_module_names:
        return False
    is_found_first = str(module.parent) in (".", *runner.folders)
    # A test framework imports half of the standard library.
    is_needed = runner.may_use("pytest") or re.search(rf"\b({module.name}|unittest)\b", runner.text)
    return is_found_first and bool(is_needed)


def _is_imported(change: FileChange, others: Collection[FileChange]) -> bool:
    """Whether a line that the same patch adds to source code imports the module."""
    name = re.escape(_module(change.paths[-1]).name.encode())
    statement = re.compile(rb"^\+\s*(from|import)\s.*\b%s\b" % name, re.MULTILINE)
    sources = (each for each in others if each is not change and not looks_like_test(each))
    return any(statement.search(each.text) for each in sources)


def _module(path: str) -> PurePosixPath:
    return PurePosixPath(path.removesuffix(".py").removesuffix("/__init__"))
