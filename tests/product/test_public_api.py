"""Whatever is public stays as it is. Run this file to print the list for `public_api.txt`."""

import importlib
import inspect
import pkgutil

import attrs

import soma_bench
from soma_bench._cli.flags import flags_of
from support import ROOT

PINNED = ROOT / "tests/public_api.txt"


def public_modules():
    found = (each.name for each in pkgutil.walk_packages(soma_bench.__path__, "soma_bench."))
    plugins = (each.name for each in pkgutil.iter_modules() if each.name.startswith("soma_bench_"))
    for name in sorted({"soma_bench", *found, *plugins}):
        module = None if "._" in name else importlib.import_module(name)
        if module and (hasattr(module, "__all__") or name == "soma_bench"):
            yield module


def parameters(label, function):
    """A line for each, so that adding one changes no other line."""
    yield label
    for index, each in enumerate(inspect.signature(function).parameters.values()):
        place = each.kind.description if each.kind > each.POSITIONAL_OR_KEYWORD else f"at {index}"
        optional = "" if each.default is each.empty else ", optional"
        if each.name != "self":
            yield f"{label}({each.name}: {place}{optional})"


def describe(label, value):
    if inspect.isfunction(value) or inspect.ismethod(value):
        yield from parameters(label, value)
    elif inspect.isclass(value) and value.__module__.startswith("soma_bench"):
        builds = "__init__" in vars(value) and not getattr(value, "_is_protocol", False)
        yield from parameters(label, value) if builds else [label]
        fields = attrs.fields_dict(value) if attrs.has(value) else {}
        for name in vars(value).keys() | vars(value).get("__annotations__", {}).keys():
            if not name.startswith(("_", "test_")) and name not in fields:
                yield from describe(f"{label}.{name}", getattr(value, name, None))
    else:
        yield label


def public_api():
    for module in public_modules():
        for name in module.__all__:
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))
    registry = soma_bench.Registry.discover()
    for catalog in registry.catalogs.values():
        yield from (f"{catalog.kind} {each.name}" for each in catalog)
    for command in registry.commands:
        declared = [flag.option for flag in flags_of(registry, command).values()]
        for option in declared:
            spelling = option.name.upper() if option.positional else option.flag
            yield from (f"variable {name}" for name in option.env)
            yield f"command {command.name} {spelling}"


def test_nothing_public_is_removed_or_changed():
    assert sorted(set(PINNED.read_text().splitlines()) - set(public_api())) == []


def test_nothing_becomes_public_by_accident():
    assert sorted(set(public_api()) - set(PINNED.read_text().splitlines())) == []


if __name__ == "__main__":
    print(*sorted(set(public_api())), sep="\n")
