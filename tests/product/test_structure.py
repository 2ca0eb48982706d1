"""The rules of the source's layout that `lint-imports` cannot state."""

import ast
import re
import sys
import tomllib

import pytest

from soma_bench import Registry, options
from support import ROOT

MEMBERS = [ROOT / "core", *sorted(ROOT.glob("plugins/*")), *sorted(ROOT.glob("graders/*"))]
PLUGINS = MEMBERS[1:]
# Stored runs hold these files' hashes or text, so they stay as they are.
STANDALONE = re.compile(r"/(tasks|_?miners)/|_tiny_agent|quiet_tests")
DISTRIBUTIONS = {
    "dotenv": "python_dotenv",
    "rock": "rl_rock",
    "soma_bench": "soma_bench_core",
    "yaml": "pyyaml",
}


def over(members):
    return pytest.mark.parametrize("member", members, ids=lambda member: member.name)


def package_of(member):
    (package,) = member.glob("soma_bench*/py.typed")
    return package.parent


def modules_of(member):
    paths = sorted(package_of(member).rglob("*.py"))
    return {
        path: ast.parse(path.read_text())
        for path in paths
        if not STANDALONE.search(str(path.relative_to(member)))
    }


def imports_of(member):
    """Each dotted name that is imported, with the place."""
    for path, module in modules_of(member).items():
        for node in ast.walk(module):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    yield prefix + alias.name, f"{path.relative_to(ROOT)}:{node.lineno}"


@over(PLUGINS)
def test_a_plugin_has_its_hooks_in_one_file_its_options_in_another_and_the_rest_private(member):
    package = package_of(member)
    modules = [path for path in package.iterdir() if path.suffix == ".py" or any(path.glob("*.py"))]
    assert [path.name for path in modules if not path.name.startswith("_")] == ["plugin.py"]
    for path in modules_of(member):
        text = path.read_text()
        assert ("@hookimpl" in text) == (path == package / "plugin.py"), path
        assert not re.search(r"= Option[\[(]", text) or path == package / "_options.py", path


@over(MEMBERS)
def test_a_member_declares_all_that_it_imports_and_uses_only_the_others_public_names(member):
    project = tomllib.loads((member / "pyproject.toml").read_text())["project"]
    needed = [
        *project["dependencies"],
        *project.get("optional-dependencies", {}).get("testing", ()),
    ]
    declared = {re.match(r"[\w-]+", each)[0].replace("-", "_") for each in needed}
    # `compression` is in the standard library from Python 3.14.
    given = {package_of(member).name, "compression", *sys.stdlib_module_names}
    wrong = []
    for name, place in imports_of(member):
        package, *parts = name.split(".")
        if package in given:
            continue
        is_private = package.startswith("soma_bench") and any(
            re.match(r"_[a-zA-Z]|plugin$", part) for part in parts
        )
        if is_private or DISTRIBUTIONS.get(package, package) not in declared:
            wrong.append(f"{place}: {name}")
    assert wrong == []


@over(MEMBERS)
def test_each_module_and_each_public_class_and_function_has_a_docstring(member):
    bare = []
    for path, module in modules_of(member).items():
        named = [each for each in module.body if isinstance(each, ast.ClassDef | ast.FunctionDef)]
        public = [each for each in named if not each.name.startswith("_")]
        for node in (module, *public):
            if not ast.get_docstring(node):
                bare.append(f"{path.relative_to(ROOT)}: {getattr(node, 'name', 'the module')}")
    assert bare == []


@over(MEMBERS)
def test_no_conditional_expression_holds_another(member):
    nested = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path, module in modules_of(member).items()
        for node in ast.walk(module)
        if isinstance(node, ast.IfExp)
        and sum(isinstance(each, ast.IfExp) for each in ast.walk(node)) > 1
    ]
    assert nested == []


def test_the_framework_names_no_plugin_flag_of_a_plugin_or_benchmark():
    registry = Registry.discover()
    own = {
        option.flag
        for option in (*options.ALL, options.DRY_RUN, options.ESTIMATE_FROM, options.JSON)
    }
    flags = {option.flag for option in registry.plugin_options} - own
    names = ["openclaw", "copilot", "docker", "rock", "ray", "hugging ?face", "scripted"]
    names += ["swe.?(re)?bench", "swe.?explore", "terminal.bench", "fail_to_pass"]
    forbidden = re.compile(rf"(?<![\w|-])({'|'.join([*names, *flags])})(?![a-z-])", re.IGNORECASE)
    kit = ("testing", "programs.py", "patches/grading.py", "patches/_protected.py")
    package = package_of(ROOT / "core")
    found = [
        f"{path.relative_to(package)}: {line.strip()}"
        for path in package.rglob("*.py")
        if not str(path.relative_to(package)).startswith((*kit, "_model/older_formats.py"))
        for line in path.read_text().splitlines()
        if forbidden.search(line)
    ]
    assert found == []
