"""Following a program to its interpreter, its modules and the environment that it is installed in.

Only code is followed. What a script says cannot get it a file of any other kind.
"""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from soma_bench_forwarding import _node
from soma_bench_miner import ImportSearch, Interpreter

_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_INTERPRETERS = re.compile(rf"{_PYTHON.pattern}|node|nodejs|(ba|da|z)?sh|perl|ruby|java")
_ENVIRONMENT = "pyvenv.cfg"


def is_python(program: Path) -> bool:
    """By its name."""
    return bool(_PYTHON.fullmatch(program.name))


def is_interpreter(program: Path) -> bool:
    """Of any language, by its name."""
    return bool(_INTERPRETERS.fullmatch(program.name))


class Code:
    """Collects what a confined proxy must be able to read, and what makes it the same proxy."""

    def __init__(self, folder: Path, variables: Mapping[str, str]) -> None:
        self.variables = dict(variables)
        self.pythons: list[Interpreter] = []
        self.paths: list[Path] = []
        """To be read, with all that is in them."""
        self.listed: list[Path] = []
        """Folders in which Python looks for modules."""
        self.named: dict[str, Path] = {}
        """What is hashed, under a name that does not depend on where the user's project is."""
        self.installed: dict[str, str] = {}
        """A hash of the names and versions of the packages in an environment of its own."""
        self._folder = folder

    def add_program(self, word: str) -> Path | None:
        """The file to start for this word, if there is one."""
        wanted = self._folder / word if "/" in word else word
        found = shutil.which(wanted, path=self.variables.get("PATH"))
        if found is None:
            return None
        program = Path(found).absolute()
        if is_python(program):
            return Path(self._add_python_program(program).program)
        if program.parent.name == "shims":
            program = self._behind_shim(program)
        real = program.resolve()
        self.paths.append(real)
        if real.parent.name == "bin" and not _is_script(real):
            self.paths += real.parent.parent.glob("lib*")
        if not is_interpreter(program):
            self.add_path(word, program)
        return program

    def add_path(self, name: str, path: Path) -> None:
        """A file or folder that the user has named. A script brings its code."""
        real = path.resolve()
        self.paths.append(real)
        if (real / _ENVIRONMENT).is_file():
            self._add_python_program(real / "bin/python")
            return
        self.named[name] = real
        if real.is_dir():
            return
        interpreter = self._add_interpreter_of(real)
        if real.suffix == ".py" or interpreter == "python":
            self.add_python(real.read_bytes(), real.parent)
        elif real.suffix in _node.SUFFIXES or interpreter == "node":
            found = _node.code_of(real)
            self.paths += found.paths
            self.named |= found.named

    def add_python(self, source: bytes, beside: Path | None = None) -> None:
        """What a source imports. Without a file, it imports from the user's folder."""
        if not self.pythons:
            return
        beside = beside or self._folder
        search = ImportSearch(beside, self.pythons[-1])
        search.follow(source)
        self.named |= search.modules
        self.paths += [beside / each for each in search.helpers]
        if search.helpers:
            self.listed.append(beside)

    def _add_interpreter_of(self, script: Path) -> str | None:
        """Returns its name, without a version."""
        if not _is_script(script):
            return None
        # An installer writes a shell's line first if the environment's path is long or has spaces.
        if (script.parent.parent / _ENVIRONMENT).is_file():
            self._add_python_program(script.with_name("python"))
            return "python"
        with script.open("rb") as file:
            words = os.fsdecode(file.readline(1000)[2:]).split()
        if words and Path(words[0]).name == "env":
            words = [word for word in words[1:] if not word.startswith("-")]
        if not words or not is_interpreter(Path(words[0])):
            return None
        interpreter = self.add_program(words[0])
        if interpreter is None:
            return None
        if interpreter.name.endswith("sh"):  # such a script mostly starts one of these
            self.add_program("python3")
            self.add_program("node")
        return "python" if is_python(interpreter) else interpreter.name

    def _add_python_program(self, program: Path) -> Interpreter:
        python = Interpreter.at(program, self._for_python())
        self.pythons.append(python)
        real_folder = Path(python.program).parent
        if real_folder != program.parent:  # a version manager's wrapper, which could not run
            self.variables["PATH"] = f"{real_folder}{os.pathsep}{self.variables.get('PATH', '')}"
        prefix = python.prefixes[0]
        # Ours also holds much that has nothing to do with the proxy, and is updated with us.
        if (prefix / _ENVIRONMENT).is_file() and prefix.resolve() != Path(sys.prefix).resolve():
            names = sorted(each.name for path in python.installed for each in _packages(path))
            digest = hashlib.sha256("\n".join(names).encode()).hexdigest()
            self.installed["(the packages of its virtual environment)"] = digest
        return python

    def _for_python(self) -> dict[str, str]:
        """A Python is asked about itself unconfined, so it gets only what decides its answer."""
        wanted = ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONUSERBASE", "PYTHONHOME")
        return {name: self.variables[name] for name in wanted if name in self.variables}

    def _behind_shim(self, shim: Path) -> Path:
        """A version manager, such as pyenv, has a wrapper for each installed command."""
        if not shim.with_name("python").exists():
            return shim
        python = Interpreter.at(shim.with_name("python"), self._for_python())
        real = Path(python.program).with_name(shim.name)
        return real if real.is_file() else shim


def _packages(folder: Path) -> list[Path]:
    return list(folder.glob("*.dist-info"))


def _is_script(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"#!"
