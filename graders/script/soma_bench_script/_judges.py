"""Finding what judges a task that has checks: its tests, and the scripts that the checks run."""

from __future__ import annotations

import functools
import os
import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from attrs import frozen

from soma_bench import Task
from soma_bench.patches.grading import Runner, is_test_path

_INTERPRETER = re.compile(
    r"(python|pypy|perl|ruby|php|lua|tclsh)[\d.]*|(ba|da|z|k)?sh|source|\.|node|deno|bun|tsx"
    r"|ts-node|py\.?test|bats|rspec|Rscript|java|cc|gcc|g\+\+|clang"
)
_SHELL = re.compile(r"(ba|da|z|k)?sh")
_PACKAGE_MANAGERS = ("npm", "yarn", "pnpm")
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_JUDGES_NAME = re.compile(
    r"(?<![a-z])(test\w*|check(s|er)?|verify|grade|grader|judge|validate|assert\w*|spec)(?![a-z])"
)
_EXPECTED_OUTPUT = re.compile(r"[\w./-]*(?:expected|golden)[\w./-]*")
_ASSERTS = re.compile(
    r"\bassert|unittest|pytest|def test|\b(OK|PASS(ED)?|FAIL(ED)?)\b|\b(grep|diff|cmp|test) "
)
_NOT_SEARCHED = (".git", ".venv", "node_modules", "__pycache__")


@frozen
class Judges:
    """What decides whether a task is solved, and so is not the agent's to change."""

    paths: tuple[str, ...]
    """Files and folders of the task's repository."""
    runner: Runner
    """All that the checks are known to run."""


def judges_of(task: Task) -> Judges:
    """Found from the checks' command lines and the task's own files, without running anything."""
    seed = task.environment.files
    checks = task.grading.data["checks"]
    text = "\n".join(map(shlex.join, checks))
    if seed is None:
        return Judges((), Runner(text))
    scripts = _scripts_of(checks, seed)
    whole = "\n".join([*map(" ".join, checks), *scripts.values()])
    judging = [
        name for name in scripts if not _is_under_test(name, scripts[name], whole, task, seed)
    ]

    # What those compare with, and their own helpers.
    used = _EXPECTED_OUTPUT.findall(whole)
    for name in judging:
        modules = re.findall(r"^\s*(?:from|import) (\w+)", scripts[name], re.MULTILINE)
        helpers = filter(_JUDGES_NAME.search, modules)
        used += [posixpath.join(posixpath.dirname(name), f"{each}.py") for each in helpers]
    for word in used:
        judging += _existing(seed, "", word)

    folders = tuple(posixpath.dirname(name) for name in scripts if name.endswith(".py"))
    runner = Runner("\n".join([text, *scripts.values()]), is_whole=True, folders=folders)
    return Judges(tuple(dict.fromkeys([*_tests(seed), *judging])), runner)


def _scripts_of(checks: Sequence[Sequence[str]], seed: Path) -> dict[str, str]:
    """The text of each of the task's files that a check runs, also by way of a shell script."""
    scripts: dict[str, str] = {}
    waiting = [name for argv in checks for name in _scripts_run_by(argv, seed)]
    while waiting:
        name = waiting.pop()
        if name in scripts:
            continue
        content = (seed / name).read_text(errors="replace")
        scripts[name] = content
        if name.endswith(".sh") or name in _MAKEFILES or re.match(r"#!.*sh\b", content):
            waiting += _scripts_in_shell(content, seed)
    return scripts


def _tests(seed: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(seed):
        folders[:] = [name for name in folders if name not in _NOT_SEARCHED]
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(seed).parts)
        for name in sorted([*folders, *files]):
            path = prefix + name
            if name in folders and is_test_path(path):
                folders.remove(name)
                yield path
            elif name not in folders and _is_test_file(seed, path):
                yield path


def _is_test_file(seed: Path, path: str) -> bool:
    """By its name and, since `ab_test.py` may be source, by what it holds."""
    if not path.endswith(".py"):
        return is_test_path(path)
    has_name = is_test_path(path) or posixpath.basename(path) == "test.py"
    if not has_name or not (seed / path).is_file():
        return False
    return bool(_ASSERTS.search((seed / path).read_text(errors="replace")))


def _is_under_test(name: str, content: str, whole: str, task: Task, seed: Path) -> bool:
    """A check may run the very program that is to be mended."""
    if _JUDGES_NAME.search(name):
        return False
    file_name = re.escape(posixpath.basename(name))
    is_named = bool(re.search(rf"\b{file_name}\b", task.prompt))
    others = [re.escape(path.stem) for path in seed.iterdir() if path != seed / name]
    uses_others = bool(re.search(rf"\b({'|'.join([*others, 'open', 'subprocess'])})\b", content))
    if _ASSERTS.search(content):  # it judges, unless it is a program that tests itself
        return is_named and not uses_others and bool(re.search(r"^def (?!test)", content, re.M))
    # The task asks for work on it, and it does not pass judgement on another file.
    if is_named and not (uses_others and "exit" in content.lower()):
        return True
    if task.gold_script or task.gold_patch:  # a solution shows it by changing it
        return False
    # A judge answers by its exit code. Output that is piped or captured is being judged.
    output_is_read = re.search(rf"{file_name}[^|;&\n]*(\|(?!\|)|\)|>)", whole)
    return bool(output_is_read) or not uses_others


def _scripts_in_shell(text: str, seed: Path) -> Iterator[str]:
    """The task's files that shell text runs, as far as its words show."""
    folder = ""
    for command in re.split(r"[\n;&|()`]+", text):
        words = [word.strip("\"'@") for word in command.split()]
        if words[:1] == ["cd"] and words[1:]:
            folder = posixpath.join(folder, words[1])
        elif words and not words[0].startswith("#"):
            yield from _scripts_run_by(words, seed, folder)


def _scripts_run_by(argv: Sequence[str], seed: Path, folder: str = "") -> Iterator[str]:
    """The task's files that one command runs. Any word may be the program, as after `env`."""
    existing = functools.partial(_existing, seed, folder)
    if "/" in argv[0]:
        yield from existing(argv[0])
    for index, word in enumerate(argv):
        program = posixpath.basename(word)
        rest = list(argv[index + 1 :])
        if _SHELL.fullmatch(program) and rest[1:] and re.fullmatch(r"-\w*c", rest[0]):
            yield from _scripts_in_shell(" ".join(rest[1:]), seed)
        elif program == "make":
            yield from existing(*_MAKEFILES)
        elif program in _PACKAGE_MANAGERS:
            yield from existing("package.json")
        elif _INTERPRETER.fullmatch(program) and "-c" not in rest:
            if "-m" in rest[:-1]:
                # Those after the first are what `unittest` or `pytest` is to run.
                for word in rest[rest.index("-m") + 1 :]:
                    module = word.replace(".", "/")
                    named = [word] if word.endswith(".py") else []
                    yield from existing(f"{module}.py", f"{module}/__main__.py", *named)
            else:
                yield from existing(*rest)


def _existing(seed: Path, folder: str, *words: str) -> list[str]:
    """The first of these words that names one of the task's files, if any does."""
    for word in words:
        for place in (folder, ""):
            name = posixpath.normpath(posixpath.join(place, word))
            # Unlike Path.is_file, this says no to a word that is too long for a name.
            if not name.startswith(("/", "..")) and os.path.isfile(seed / name):  # noqa: PTH113
                return [name]
    return []
