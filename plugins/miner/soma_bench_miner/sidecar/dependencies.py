"""What a miner needs beside its one file: helper modules and variables."""

from __future__ import annotations

import ast
import hashlib
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from attrs import field, frozen

from soma_bench import Miner, MinerInputs, Settings, UsageError
from soma_bench import options as core
from soma_bench.files import folder_sha256
from soma_bench.redaction import fingerprint, is_secret
from soma_bench_miner import _options, contract
from soma_bench_miner.sidecar.interpreter import INHERITED, Interpreter

_WELL_KNOWN = sys.stdlib_module_names | contract.MODULES | contract.INCIDENTAL_MODULES
_SET_FOR_IT = (*INHERITED, "HOME", "TMPDIR", "PWD", "PYTHONUSERBASE")


@frozen
class Dependencies:
    helpers: Mapping[str, bytes] = field(repr=False)
    """The modules beside the miner that it imports, by their paths from there."""
    modules: Mapping[str, Path]
    """All that it imports, less the standard library and the network's packages."""
    variables: Mapping[str, str] = field(repr=False)
    withheld: Sequence[str] = field(repr=False)
    """The names of the variables that are set, but not passed."""

    @classmethod
    def of(cls, miner: Miner, settings: Settings) -> Dependencies:
        beside = Path(miner.origin).parent
        interpreter = None
        if settings[_options.RUNTIME] == "process":
            # It may exist only on the machines that run attempts, where opening reports a fault.
            with suppress(UsageError):
                interpreter = Interpreter.of(settings)
        folders = [*(interpreter.path if interpreter else ()), beside]
        modules: dict[str, Path] = {}
        helpers: dict[str, bytes] = {}
        trees = [_parsed(miner.source)]
        for tree in trees:  # it grows as helpers are found
            for name in sorted(set(imported_by(tree)) - _WELL_KNOWN - modules.keys()):
                if (path := _find(name, folders)) is None:
                    continue
                modules[name] = path
                if interpreter and interpreter.is_its_own(path):
                    continue
                contents = {each: each.read_bytes() for each in _files(path)}
                trees += [_parsed(text) for each, text in contents.items() if each.suffix == ".py"]
                if path.parent == beside:
                    helpers |= {str(each.relative_to(beside)): contents[each] for each in contents}
        variables = _variables(trees, miner, settings)
        withheld = [name for name in settings.environment if name not in (*variables, *_SET_FOR_IT)]
        return cls(helpers, modules, variables, withheld)

    def describe(self, settings: Settings) -> MinerInputs:
        granted = {str(path): path for path in granted_paths(settings)}
        return MinerInputs(
            files={name: _sha256(path) for name, path in {**self.modules, **granted}.items()},
            variables={name: fingerprint(name, text) for name, text in self.variables.items()},
        )


def granted_paths(settings: Settings) -> Sequence[Path]:
    for path in settings[_options.READ]:
        if not (path.is_file() or path.is_dir()):
            raise UsageError(f"{_options.READ.flag}: there is no file or folder {path}.")
    return settings[_options.READ]


def imported_by(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        yield from filter(None, (name.partition(".")[0] for name in modules_of(node)))


def modules_of(node: ast.AST) -> list[str]:
    """Those that one statement or call imports."""
    match node:
        case ast.Import(names=names):
            return [alias.name for alias in names]
        case ast.ImportFrom(module=module, level=level):
            return ["." * level + (module or "")]
        case ast.Call(
            func=ast.Name(id="__import__" | "import_module") | ast.Attribute(attr="import_module"),
            args=[ast.Constant(value=str(module)), *_],
        ):
            return [module]
    return []


def _variables(trees: Sequence[ast.AST], miner: Miner, settings: Settings) -> dict[str, str]:
    """Those whose name, or its start, is written in code that reads some."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    if not any(map(_is_environment, nodes)):
        return {}
    texts = {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}
    calls = (node for node in nodes if isinstance(node, ast.Call))
    tested = " ".join(ast.unparse(c) for c in calls if getattr(c.func, "attr", "") == "startswith")
    capitals = re.findall(r"'([A-Z][A-Z_]{2,})'", tested)
    starts = (*capitals, *(text for text in texts if re.fullmatch(r"[A-Za-z]\w+_", text)))
    surely_read = set(filter(None, map(_name_read_by, nodes)))
    found = {}
    for name, value in settings.environment.items():
        if name in _SET_FOR_IT or len(name) < 2 or not (name in texts or name.startswith(starts)):
            continue
        if not (name in core.API_KEY.env or is_secret(name, value)):
            found[name] = settings.environment[name]  # asked for by name, so that Ray sends it on
        elif name in surely_read:
            raise UsageError(
                f"The miner {miner.origin} reads {name}, which is a secret and is never passed to "
                "a miner. Unset it, or rename it in both places if it is only a setting."
            )
    return found


def _is_environment(node: ast.AST) -> bool:
    name = getattr(node, "attr", None) or getattr(node, "id", None) or getattr(node, "name", None)
    return name in ("environ", "getenv")


def _name_read_by(node: ast.AST) -> str | None:
    match node:
        case (
            ast.Subscript(value=source, slice=ast.Constant(value=str(name)))
            | ast.Call(
                func=ast.Attribute(value=source, attr="get"),
                args=[ast.Constant(value=str(name)), *_],
            )
            | ast.Call(func=source, args=[ast.Constant(value=str(name)), *_])
        ) if _is_environment(source):
            return name
    return None


def _parsed(source: bytes) -> ast.AST:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return ast.parse("")  # loading it reports this


def _find(name: str, folders: Sequence[Path]) -> Path | None:
    """As Python does: a folder with no `__init__.py` counts only if nothing else has the name."""
    if not name.isidentifier():
        return None
    for folder in folders:
        if (folder / name / "__init__.py").is_file():
            return folder / name
        if (folder / f"{name}.py").is_file():
            return folder / f"{name}.py"
    return next((each / name for each in folders if any((each / name).glob("*.py"))), None)


def _files(module: Path) -> list[Path]:
    if module.is_file():
        return [module]
    # Only a real package has data files. Any other folder may be a task's, or anything else.
    found = module.rglob("*") if (module / "__init__.py").is_file() else module.glob("*.py")
    private = re.compile(r"(^|/)(\.|__pycache__)")
    return [p for p in found if p.is_file() and not private.search(str(p.relative_to(module)))]


def _sha256(path: Path) -> str:
    if path.is_dir():
        return folder_sha256(path, exclude=(".*",))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
