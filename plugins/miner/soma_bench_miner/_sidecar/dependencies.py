"""What a miner needs beside its one file: modules, granted paths and variables."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from attrs import field, frozen

from soma_bench import Miner, MinerInputs, ServiceUse, Settings, UsageError
from soma_bench.files import file_sha256, folder_sha256
from soma_bench.redaction import fingerprint
from soma_bench_miner import _contract, _imports, _options
from soma_bench_miner._project import Project, code_of
from soma_bench_miner._sidecar.interpreter import Interpreter
from soma_bench_miner._sidecar.service_use import service_use
from soma_bench_miner._sidecar.variables import passed_variables, withheld_variables

_WELL_KNOWN = sys.stdlib_module_names | _contract.MODULES | _contract.INCIDENTAL_MODULES
_HIDDEN_OR_COMPILED = re.compile(r"(^|/)(\.|__pycache__)")


@frozen
class Dependencies:
    """What reading the miner's source shows it to need. None of it is run to find out."""

    helpers: Mapping[str, bytes] = field(repr=False)
    """The modules beside the miner that it imports, by their paths from there."""
    modules: Mapping[str, Path]
    """All that it imports, less the standard library and the SOMA network's packages."""
    variables: Mapping[str, str] = field(repr=False)
    withheld: Sequence[str] = field(repr=False)
    """The names of the variables that are set, but not passed."""
    services: ServiceUse

    @classmethod
    def of(cls, miner: Miner, settings: Settings) -> Dependencies:
        """Follow the miner's imports through the user's own code."""
        if isinstance(miner, Project):
            search = ImportSearch(None, _interpreter(settings), known=miner.top_names)
        else:
            search = ImportSearch(Path(miner.origin).parent, _interpreter(settings))
        trees = [tree for source in code_of(miner) for tree in search.follow(source)]
        variables = passed_variables(trees, miner, settings)
        withheld = withheld_variables(variables, settings)
        return cls(search.helpers, search.modules, variables, withheld, service_use(trees))

    def describe(self, settings: Settings) -> MinerInputs:
        """The hashes that a run stores. Another way to work them out would refuse every resume."""
        granted = {str(path): path for path in granted_paths(settings)}
        return MinerInputs(
            files={name: code_sha256(path) for name, path in {**self.modules, **granted}.items()},
            variables={name: fingerprint(name, text) for name, text in self.variables.items()},
            services=self.services,
        )


def granted_paths(settings: Settings) -> Sequence[Path]:
    """The paths that the user lets miners read. Each must exist."""
    for path in settings[_options.READ]:
        if not (path.is_file() or path.is_dir()):
            raise UsageError(f"there is no file or folder {path}.", where=_options.READ.flag)
    return settings[_options.READ]


def _interpreter(settings: Settings) -> Interpreter | None:
    if settings[_options.RUNTIME] != "process":
        return None
    try:
        return Interpreter.of(settings)
    except UsageError:
        # It may exist only on the machines that run attempts, where opening reports a fault.
        return None


class ImportSearch:
    """Finds modules where the miner's Python would: on its path, and then beside the miner."""

    def __init__(
        self, beside: Path | None, interpreter: Interpreter | None, known: Iterable[str] = ()
    ) -> None:
        """The `known` modules are not looked for."""
        self.modules: dict[str, Path] = {}
        self.helpers: dict[str, bytes] = {}
        self._beside = beside
        self._interpreter = interpreter
        self._known = _WELL_KNOWN.union(known)
        self._folders = list(interpreter.path) if interpreter else []
        if beside:
            self._folders.append(beside)

    def follow(self, source: bytes) -> list[ast.AST]:
        """Returns the trees of this source and of all the user's own code that it leads to."""
        trees = [_imports.parse(source)]
        for tree in trees:  # the list grows as modules are found
            for name in sorted(_imports.packages_of(tree) - self._known - self.modules.keys()):
                if module := find_module(name, self._folders):
                    self.modules[name] = module
                    trees += self._read(module)
        return trees

    def _read(self, module: Path) -> list[ast.AST]:
        # An installed package is hashed, but what it imports and reads is its own affair.
        if self._interpreter and self._interpreter.is_its_own(module):
            return []
        trees = []
        for path in _files(module):
            content = path.read_bytes()
            if path.suffix == ".py":
                trees.append(_imports.parse(content))
            if self._beside and module.parent == self._beside:
                self.helpers[str(path.relative_to(self._beside))] = content
        return trees


def find_module(name: str, folders: Sequence[Path]) -> Path | None:
    """As Python does: a folder with no `__init__.py` counts only if nothing else has the name."""
    if not name.isidentifier():
        return None
    for folder in folders:
        if (folder / name / "__init__.py").is_file():
            return folder / name
        if (folder / f"{name}.py").is_file():
            return folder / f"{name}.py"
    for folder in folders:
        if any((folder / name).glob("*.py")):
            return folder / name
    return None


def _files(module: Path) -> list[Path]:
    if module.is_file():
        return [module]
    # Only a real package has data files. Any other folder may be a task's, or anything else.
    is_package = (module / "__init__.py").is_file()
    found = module.rglob("*") if is_package else module.glob("*.py")
    return [
        path
        for path in found
        if path.is_file() and not _HIDDEN_OR_COMPILED.search(str(path.relative_to(module)))
    ]


def code_sha256(path: Path) -> str:
    """A hash of a file, or of a folder without its hidden and compiled files."""
    if path.is_dir():
        return folder_sha256(path, exclude=(".*",))
    return file_sha256(path)
