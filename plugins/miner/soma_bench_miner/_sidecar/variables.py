"""Which of the user's variables a miner is passed: those that its source names, and no secret."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence

from soma_bench import Miner, Settings, UsageError
from soma_bench import options as core
from soma_bench.redaction import is_secret
from soma_bench_miner._sidecar.interpreter import INHERITED

_SET_BY_THE_RUNTIME = (*INHERITED, "HOME", "TMPDIR", "PWD", "PYTHONUSERBASE")
_KEYS = (*core.API_KEY.env, *core.MINER_API_KEY.env)


def passed_variables(trees: Sequence[ast.AST], miner: Miner, settings: Settings) -> dict[str, str]:
    """Those that were set for it, and those whose name or its start is written in its code."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    if not any(map(_is_environment, nodes)):
        return dict(miner.variables)
    texts = _texts(nodes)
    starts = _starts_of_names(nodes, texts)
    surely_read = {_name_read_by(node) for node in nodes}
    passed = dict(miner.variables)
    for name, value in settings.environment.items():
        is_named = len(name) > 1 and (name in texts or name.startswith(starts))
        if not is_named or name in passed or name in _SET_BY_THE_RUNTIME:
            continue
        if name not in _KEYS and not is_secret(name, value):
            # Looked up by name, since an executor forwards the variables that were asked for.
            passed[name] = settings.environment[name]
        elif name in surely_read:
            raise UsageError(
                f"The miner {miner.origin} reads {name}, which is a secret.",
                remedy=f"{core.MINER_ENV.flag} {name}=VALUE gives it another value, and "
                f"{core.MINER_ENV.flag} {name} passes yours, unless that is the model's key.",
            )
    return passed


def withheld_variables(passed: Mapping[str, str], settings: Settings) -> list[str]:
    """The names of those that the user has set and the miner will not find."""
    present = {*passed, *_SET_BY_THE_RUNTIME}
    return [name for name in settings.environment if name not in present]


def _texts(nodes: Sequence[ast.AST]) -> set[str]:
    constants = [node.value for node in nodes if isinstance(node, ast.Constant)]
    return {each for each in constants if isinstance(each, str)}


def _starts_of_names(nodes: Sequence[ast.AST], texts: set[str]) -> tuple[str, ...]:
    """Such as `"TRIM_"` anywhere in the source, or `"TRIM"` in a call of `startswith`."""
    starts = [text for text in texts if re.fullmatch(r"[A-Za-z]\w+_", text)]
    for node in nodes:
        match node:
            case ast.Call(func=ast.Attribute(attr="startswith")):
                starts += re.findall(r"'([A-Z][A-Z_]{2,})'", ast.unparse(node))
    return tuple(starts)


def _is_environment(node: ast.AST) -> bool:
    """Whether it is `os.environ` or `os.getenv`, or an import or bare use of either."""
    name = getattr(node, "attr", None) or getattr(node, "id", None) or getattr(node, "name", None)
    return name in ("environ", "getenv")


def _name_read_by(node: ast.AST) -> str | None:
    """The NAME in `environ[NAME]`, `environ.get(NAME)` or `getenv(NAME)`."""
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
