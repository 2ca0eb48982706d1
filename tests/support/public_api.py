"""What the user docs show of the product. Run this file to print `tests/public_api.txt`."""

import functools
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import attrs

import soma_bench
from soma_bench._cli.flags import flags_of
from soma_bench._proxy.routes import ROUTES

ROOT = Path(__file__).resolve().parents[2]
# The docs name the members of these packages without the package.
NAMED_BARE = {
    "soma_bench",
    "soma_bench.hookspecs",
    "soma_bench.testing",
    "soma_bench.testing.contracts",
    "soma_bench.testing.fixtures",
    "soma_bench_compare",
    "soma_bench_soma_tasks",
}


@functools.cache
def shown():
    """All code in the user docs and the examples. The architecture is for contributors."""
    pages = [
        ROOT / "README.md",
        *(set(ROOT.glob("docs/**/*.md")) - {ROOT / "docs/architecture.md"}),
    ]
    spans = [
        span for page in pages for span in re.findall(r"(?s)```.*?```|`[^`]+`", page.read_text())
    ]
    return "\n".join([*spans, *(path.read_text() for path in ROOT.glob("examples/**/*.py"))])


def is_shown(text):
    return re.search(rf"(?<![\w-]){re.escape(text)}(?![\w-])", shown())


@functools.cache
def public_modules():
    packages = [each.name for each in pkgutil.iter_modules() if each.name.startswith("soma_bench")]
    inner = [each.name for each in pkgutil.walk_packages(soma_bench.__path__, "soma_bench.")]
    names = sorted(name for name in {*packages, *inner} if "._" not in name)
    return [module for module in map(importlib.import_module, names) if hasattr(module, "__all__")]


@functools.cache
def exported():
    """Every exported object, by its dotted name."""
    return {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in public_modules()
        for name in module.__all__
    }


def is_ours(value):
    return inspect.isclass(value) and value.__module__.startswith("soma_bench")


def members(kind):
    """A class's public members, but for a suite's tests and its pytest fixtures."""
    for name in sorted(vars(kind).keys() | vars(kind).get("__annotations__", {}).keys()):
        value = inspect.getattr_static(kind, name, None)
        if not name.startswith(("_", "test_")) and "Fixture" not in type(value).__name__:
            yield name, value


def functions_of(value):
    if not inspect.isclass(value):
        return [value] if inspect.isfunction(value) else []
    found = [vars(value).get("__init__"), *(member for _, member in members(value))]
    found = [getattr(each, "fget", None) or getattr(each, "__func__", each) for each in found]
    return [each for each in found if inspect.isfunction(each)]


def types_in_signatures(value):
    """The names of our own classes in the annotations of a function, or of a class's members."""
    annotations = [
        annotation
        for function in functions_of(value)
        if not (function.__name__ == "__init__" and attrs.has(value))  # its fields come next
        for annotation in function.__annotations__.values()
    ]
    if inspect.isclass(value):
        fields = vars(value).get("__annotations__", {})
        annotations += [fields[name] for name in fields if not name.startswith("_")]
    module = importlib.import_module(value.__module__)
    # What is imported only for type checking is not in the module.
    known = {name: getattr(soma_bench, name) for name in soma_bench.__all__} | vars(module)
    words = {word for each in annotations for word in re.findall(r"\w+", str(each))}
    return [known[word] for word in sorted(words) if is_ours(known.get(word))]


def _is_named_in_the_docs(dotted):
    module, _, name = dotted.rpartition(".")
    if module == "soma_bench.patches.grading":  # it is shown as a whole
        return True
    if is_shown(f"{module.rpartition('.')[2]}.{name}"):
        return True
    if re.search(rf"from {re.escape(module)} import (\([^)]*|.*)\b{name}\b", shown()):
        return True
    if module not in NAMED_BARE:
        return False
    # A plain word such as `run` or `execute` counts only where it is called.
    if name.islower() and name.isalpha():
        return re.search(rf"(?<![\w.])(?<!def ){name}\(", shown())
    return is_shown(name)


def promised():
    """What the docs name, with the types in its signatures, by dotted name."""
    names = {id(value): name for name, value in reversed(exported().items())}
    found, waiting = {}, [name for name in exported() if _is_named_in_the_docs(name)]
    while waiting:
        name = waiting.pop()
        if name not in found:
            value = found[name] = exported()[name]
            if is_ours(value) or inspect.isfunction(value):
                waiting += [names[id(kind)] for kind in types_in_signatures(value)]
    return found


def _parameters(label, function):
    """A line for each, so that adding one changes no other line."""
    yield label
    for index, each in enumerate(inspect.signature(function).parameters.values()):
        place = each.kind.description if each.kind > each.POSITIONAL_OR_KEYWORD else f"at {index}"
        optional = "" if each.default is each.empty else ", optional"
        if each.name != "self":
            yield f"{label}({each.name}: {place}{optional})"


def _describe(label, value):
    if inspect.isfunction(value) or inspect.ismethod(value):
        yield from _parameters(label, value)
    elif is_ours(value):
        is_built = "__init__" in vars(value) and not getattr(value, "_is_protocol", False)
        yield from _parameters(label, value) if is_built else [label]
        fields = attrs.fields_dict(value) if attrs.has(value) else {}
        for name, _ in members(value):
            if name not in fields:
                member = getattr(value, name, None)
                yield from _describe(f"{label}.{name}", None if inspect.isclass(member) else member)
    else:
        yield label


def _command_line(registry):
    for catalog in registry.catalogs.values():
        for offered in catalog:
            if is_shown(offered.name):
                yield f"{catalog.kind} {offered.name}"
    for command in filter(lambda each: is_shown(each.name), registry.commands):
        for flag in flags_of(registry, command).values():
            option = flag.option
            spellings = [option.flag]
            if option.kind is bool and (option.default or option.env):
                spellings.append("--no-" + option.flag[2:])
            if option.positional:
                yield f"command {command.name} {option.name.upper()}"
            elif any(map(is_shown, spellings)):
                yield f"command {command.name} {'/'.join(spellings)} = {flag.default}"
    declared = [*soma_bench.options.ALL, *registry.plugin_options]
    declared += [option for command in registry.commands for option in command.options]
    yield from (f"variable {name}" for each in declared for name in each.env if is_shown(name))


def public_api():
    lines = {line for name, value in promised().items() for line in _describe(name, value)}
    lines |= set(_command_line(soma_bench.Registry.discover()))
    return sorted(lines | {f"route POST /v1{route}" for route in ROUTES})


if __name__ == "__main__":
    print(*public_api(), sep="\n")
