"""Finding what judges a task that has checks: its tests, and the scripts that the checks run."""

from __future__ import annotations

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
    r"test|check|verif|grad(e|ing)|judge|valid|assert|spec|eval", re.IGNORECASE
)
_NOT_SEARCHED = (".git", ".venv", "node_modules", "__pycache__")


@frozen
class Judges:
    paths: tuple[str, ...]
    """Files and folders of the task's repository."""
    runner: Runner


def judges_of(task: Task) -> Judges:
    seed, checks = task.environment.files, task.grading.data["checks"]
    text = "\n".join(map(shlex.join, checks))
    if seed is None:
        return Judges((), Runner(text))
    scripts: dict[str, str] = {}
    waiting = [name for argv in checks for name in _scripts_run_by(argv, seed)]
    while waiting:
        if (name := waiting.pop()) not in scripts:
            scripts[name] = content = (seed / name).read_text(errors="replace")
            if name.endswith(".sh") or name in _MAKEFILES or re.match(r"#!.*sh\b", content):
                waiting += _scripts_in_shell(content, seed)
    judging = [name for name in scripts if not _is_under_test(name, task, seed)]
    folders = tuple(posixpath.dirname(name) for name in scripts if name.endswith(".py"))
    runner = Runner("\n".join([text, *scripts.values()]), is_whole=True, folders=folders)
    return Judges(tuple(dict.fromkeys([*_tests(seed), *judging])), runner)


def _tests(seed: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(seed):
        folders[:] = [name for name in folders if name not in _NOT_SEARCHED]
        for name in sorted([*folders, *files]):
            if is_test_path(path := Path(parent, name).relative_to(seed).as_posix()):
                folders[:] = [each for each in folders if each != name]
                yield path


def _is_under_test(name: str, task: Task, seed: Path) -> bool:
    """A check may run the very program that is to be mended. A solution would show that."""
    if task.gold_script or task.gold_patch or _JUDGES_NAME.search(name):
        return False
    is_alone = sum(not path.name.startswith(".") for path in seed.iterdir()) == 1
    file_name = re.escape(posixpath.basename(name))
    checks = "\n".join(" ".join(argv) for argv in task.grading.data["checks"])
    is_read_by_check = re.search(rf"{file_name}[^|;&\n]*(\|(?!\|)|\))", checks)
    return bool(is_alone or is_read_by_check or re.search(rf"\b{file_name}\b", task.prompt))


def _scripts_in_shell(text: str, seed: Path) -> Iterator[str]:
    folder = ""
    for command in re.split(r"[\n;&|()`]+", text):
        words = [word.strip("\"'@") for word in command.split()]
        if words[:1] == ["cd"] and words[1:]:
            folder = posixpath.join(folder, words[1])
        elif words and not words[0].startswith("#"):
            yield from _scripts_run_by(words, seed, folder)


def _scripts_run_by(argv: Sequence[str], seed: Path, folder: str = "") -> Iterator[str]:
    def existing(*words: str) -> list[str]:
        names = (posixpath.join(place, word) for word in words for place in (folder, ""))
        inside = (posixpath.normpath(name) for name in names if not name.startswith("/"))
        # Unlike Path.is_file, this says no to a word that is too long for a name.
        return [n for n in inside if not n.startswith("..") and os.path.isfile(seed / n)][:1]  # noqa: PTH113

    if "/" in argv[0]:
        yield from existing(argv[0])
    for index, word in enumerate(argv):
        program, rest = posixpath.basename(word), list(argv[index + 1 :])
        if _SHELL.fullmatch(program) and rest[1:] and re.fullmatch(r"-\w*c", rest[0]):
            yield from _scripts_in_shell(" ".join(rest[1:]), seed)
        elif program == "make":
            yield from existing(*_MAKEFILES)
        elif program in _PACKAGE_MANAGERS:
            yield from existing("package.json")
        elif _INTERPRETER.fullmatch(program) and "-c" not in rest:
            if "-m" in rest[:-1]:
                module = rest[rest.index("-m") + 1].replace(".", "/")
                yield from existing(f"{module}.py", f"{module}/__main__.py")
            else:
                yield from existing(*rest)
