"""What a proxy's command runs and reads. None of it is run to find out."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from attrs import field, frozen

from soma_bench import Miner, MinerInputs, Settings, UsageError, layout
from soma_bench import options as core
from soma_bench.redaction import fingerprint
from soma_bench_forwarding import _shell
from soma_bench_forwarding._code import Code, is_interpreter, is_python
from soma_bench_forwarding._command import PORT, Command, split_flag, with_users_home
from soma_bench_forwarding._naming import command_of
from soma_bench_forwarding._secrets import refuse_the_key
from soma_bench_miner import (
    code_sha256,
    granted_paths,
    inherited_variables,
    private_paths,
)

_APPLICATION = re.compile(r"([\w.]+):[A-Za-z_]\w*(\(\))?")  # as in `uvicorn app:server`
_NO_FILES = ("/dev", "/proc", "/sys")


@frozen
class Program:
    """A command that can be started, and all that it depends on."""

    command: Command
    """With the program's full path, and the variables that every miner inherits."""
    folder: Path
    """Of its relative paths."""
    code: Code = field(repr=False)
    own_variables: Mapping[str, str] = field(repr=False)
    """Those that the user has set outside the command."""

    @classmethod
    def of(cls, miner: Miner, settings: Settings) -> Program:
        """Raises `UsageError` for a command that cannot work."""
        given, folder = command_of(miner)
        if not any(PORT in text for text in given.texts):
            raise UsageError(
                f"the command has no {PORT}, so the proxy would not know where to listen.",
                where=miner.origin,
                remedy=f"Add its flag for that, such as --port {PORT}, or begin with PORT={PORT}.",
            )
        refuse_the_key(given, (), settings, miner.origin)
        given = given.map(with_users_home)
        variables = inherited_variables() | _with_full_search_paths(given.variables, folder)
        code = Code(folder, variables)
        program = code.add_program(given.words[0])
        if program is None:
            raise UsageError(_why_not(given.words[0], folder), where=miner.origin)
        # The script of `sh -c` is typed by the user too, so all that it names counts.
        script = _shell.inline_script(given.words)
        for word in _shell.programs_among(script):
            code.add_program(word)
        words = [*given.words, *script]
        _add_modules(words, code)
        named = _named_paths([*words[1:], *given.variables.values()], folder, settings)
        if not (is_python(program) or program.name == "node") and len(words) > 1:
            _forget_subcommand(words[1], named)
        for name, path in named.items():
            code.add_path(name, path)
        for path in granted_paths(settings):
            code.add_path(str(path), path)
        started = _add_what_wrappers_start(code, folder, settings)
        refuse_the_key(given, [*named.values(), *started], settings, miner.origin)
        command = Command([str(program), *given.words[1:]], code.variables)
        return cls(command, folder, code, miner.variables)

    def describe(self) -> MinerInputs:
        """The hashes that a run stores. Another way to work them out would refuse every resume."""
        files = {name: code_sha256(path) for name, path in self.code.named.items()}
        variables = {name: fingerprint(name, text) for name, text in self.own_variables.items()}
        return MinerInputs(files=files | self.code.installed, variables=variables)


def _why_not(word: str, folder: Path) -> str:
    if (folder / word).is_file():
        return (
            f"{word} cannot be run. Name its interpreter first, as in `python {word}`, or make it "
            "executable and give it a path, as in ./proxy."
        )
    return f"there is no program {word}. Install it, or give its path."


def _with_full_search_paths(variables: Mapping[str, str], folder: Path) -> dict[str, str]:
    full = dict(variables)
    for name in full.keys() & {"PATH", "PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH"}:
        full[name] = os.pathsep.join(str(folder / each) for each in full[name].split(os.pathsep))
    return full


def _add_what_wrappers_start(code: Code, folder: Path, settings: Settings) -> list[Path]:
    """Follow each shell script so far to the code that it names, and return those files."""
    started: list[Path] = []
    scripts = list(code.named.values())
    for script in scripts:  # the list grows, since one wrapper may start another
        words = _shell.words_in(script)
        for word in _shell.programs_among(words):
            if "/" not in word:
                code.add_program(word)
        found = dict.fromkeys(_shell.code_among(words, [script.parent, folder]))
        # Interpreters come first, since they say where a source's imports are.
        for path in sorted(found, key=lambda each: not is_interpreter(each)):
            if _is_of_a_task_or_run(path.resolve(), settings):
                continue
            if is_interpreter(path):
                code.add_program(str(path))
            elif path.resolve() not in scripts:
                code.add_path(os.path.relpath(path, folder), path)
                scripts.append(path.resolve())
                started.append(path)
        _add_modules(words, code)
    return started


def _is_of_a_task_or_run(path: Path, settings: Settings) -> bool:
    tasks = settings[core.TASKS]
    if tasks and path.is_relative_to(tasks.resolve()):
        return True
    return any((each / layout.RECORD).exists() for each in path.parents)


def _add_modules(words: Sequence[str], code: Code) -> None:
    """Python code that is named, or given, in place of a file."""
    for before, word in pairwise(words):
        if before == "-m":
            code.add_python(f"import {word}".encode(errors="replace"))
        elif before == "-c":
            code.add_python(word.encode(errors="replace"))
        elif application := _APPLICATION.fullmatch(word):
            code.add_python(f"import {application[1]}".encode())


def _named_paths(words: Sequence[str], folder: Path, settings: Settings) -> dict[str, Path]:
    """The files and folders among the words, less those that are private or are not input."""
    broad = [*private_paths(settings), folder, Path.home(), Path(tempfile.gettempdir())]
    named = {}
    for word in words:
        name = split_flag(word)[1]
        path = folder / name
        if not (name and os.path.exists(path)) or name.startswith(_NO_FILES):  # noqa: PTH110
            continue
        if path.is_dir():
            holds_more = any(each.resolve().is_relative_to(path.resolve()) for each in broad)
            if not (holds_more or (path / layout.RECORD).exists()):
                named[name] = path
        elif path.is_file() and path.suffix != ".log":
            named[name] = path
    return named


def _forget_subcommand(word: str, named: dict[str, Path]) -> None:
    """`headroom proxy` does not mean a folder of that name."""
    if "/" not in word and word in named and named[word].is_dir():
        del named[word]
