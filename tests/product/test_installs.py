"""Each way to install gives a working product outside the checkout."""

import json
import re
import shutil
import subprocess
import sys
import zipfile

import pytest

from support import ROOT, clean_env, need, rows
from support.core import make_tasks
from support.tasks import jsonl, swebench_row
from support.wheels import MEMBERS, install, uv, wheel, with_what_it_declares

pytestmark = pytest.mark.full


def soma_bench(python, *args, cwd):
    program = python.with_name("soma-bench")
    done = subprocess.run(
        [program, *args], cwd=cwd, env=clean_env(), capture_output=True, text=True
    )
    assert "Traceback" not in done.stderr
    return done


def assert_the_demo_runs(python, folder, backend):
    done = soma_bench(python, "demo", "--backend", backend, cwd=folder)
    assert done.returncode == 0, done.stderr
    assert "scripted" in done.stdout
    assert "report.html" in done.stdout
    found = rows(folder / "outputs/demo")
    assert [row["metadata"]["patch_evaluation"]["resolved"] for row in found] == [True] * 6
    assert {row["runtime_backend"] for row in found} == {backend}
    mined = [row["metadata"]["compression"] for row in found if row["arm"] != "baseline"]
    assert [each["bytes_after"] < each["bytes_before"] for each in mined] == [True] * 3


def assert_has_openclaws_files(environment):
    """Its demo takes a minute, so only the root wheel runs it. Others must have its files."""
    (packages,) = environment.glob("lib/*/site-packages")
    with zipfile.ZipFile(wheel("soma-bench")) as root:
        names = [name for name in root.namelist() if name.startswith("soma_bench_openclaw/")]
    assert any(name.endswith(".js") for name in names)
    assert [name for name in names if not (packages / name).is_file()] == []


def test_the_root_wheel_runs_the_demo_with_the_real_openclaw(tmp_path):
    python = install(tmp_path / "env", wheel("soma-bench"))
    assert_the_demo_runs(python, tmp_path, "openclaw")
    extra = ["run", "--backend", "noop", "--tasks", make_tasks(tmp_path), "--executor", "ray"]
    assert "[ray]" in soma_bench(python, *extra, cwd=tmp_path).stderr


def test_pip_from_a_git_url_runs_the_demo(tmp_path):
    need((ROOT / ".git").exists(), "needs a git checkout")
    # The dependencies come first, with a quicker installer; pip then builds the project itself.
    python = install(tmp_path / "env", wheel("soma-bench"))
    pip = [python, "-m", "pip", "install", "--quiet", "--force-reinstall", "--no-deps"]
    subprocess.run([*pip, f"git+{ROOT.as_uri()}"], check=True)
    assert_the_demo_runs(python, tmp_path, "copilot")
    assert_has_openclaws_files(tmp_path / "env")


def test_the_members_own_wheels_run_the_demo(tmp_path):
    python = install(tmp_path / "env", *with_what_it_declares("demo"))
    assert_the_demo_runs(python, tmp_path, "command")
    assert_has_openclaws_files(tmp_path / "env")


def test_core_alone_knows_no_task_format(tmp_path):
    python = install(tmp_path / "env", wheel("soma-bench-core"))
    offered = json.loads(soma_bench(python, "plugins", "--json", cwd=tmp_path).stdout)
    assert offered["sources"] == offered["row_formats"] == offered["graders"] == []
    commands = [each["name"] for each in offered["commands"]]
    assert commands == ["clean", "doctor", "merge", "plugins", "run"]
    run = ["run", "--backend=noop", "--tasks", jsonl(tmp_path / "rows.jsonl", swebench_row())]
    refused = soma_bench(python, *run, cwd=tmp_path)
    assert refused.returncode == 2 and "no installed source" in refused.stderr


def test_core_and_one_plugin_work_without_the_others_dependencies(tmp_path):
    python = install(tmp_path / "env", *with_what_it_declares("task_dirs"))
    for module in ("docker", "datasets", "swebench", "jinja2", "soma_bench_docker"):
        assert subprocess.run([python, "-c", f"import {module}"], capture_output=True).returncode
    run = ["run", "--backend", "noop", "--tasks", make_tasks(tmp_path), "--output-dir", "out"]
    assert "Installed: local" in soma_bench(python, *run, cwd=tmp_path).stderr
    assert (
        soma_bench(python, *run, "--sandbox", "local", "--no-grade", cwd=tmp_path).returncode == 0
    )
    assert rows(tmp_path / "out")[0]["metadata"]["patch_capture"]["has_changes"] is False


@pytest.fixture(scope="module")
def reused(tmp_path_factory):
    """Environments that follow each other at one path can share their bytecode."""
    return tmp_path_factory.mktemp("reused")


@pytest.mark.parametrize("member", [m.name for m in MEMBERS[1:] if m.name != "demo"])
def test_every_module_of_a_member_imports_with_only_its_own_dependencies(reused, member):
    shutil.rmtree(reused / "env", ignore_errors=True)
    python = install(reused / "env", *with_what_it_declares(member))
    script = f"""
import importlib, pkgutil, soma_bench, soma_bench_{member} as package
assert not soma_bench.Registry.discover().broken
for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
    importlib.import_module(module.name)
"""
    argv = [python, "-P", "-X", f"pycache_prefix={reused / 'bytecode'}", "-c", script]
    subprocess.run(argv, cwd=reused, check=True, stdin=subprocess.DEVNULL)


def test_claude_code_brings_the_translation_that_is_on_by_default():
    assert wheel("soma-bench-translation") in with_what_it_declares("claude_code")


def test_every_package_ships_its_types():
    for member in MEMBERS:
        listing = [sys.executable, "-m", "zipfile", "--list", wheel(f"soma-bench-{member.name}")]
        assert b"/py.typed" in subprocess.check_output(listing)


def test_the_networks_service_runs_on_the_install_that_the_manual_gives_it(tmp_path):
    page = (ROOT / "docs/switching.md").read_text().partition("### What it has to change")[2]
    imports, command = re.findall(r"^```(?:python|sh)\n(.*?)^```", page, re.M | re.S)[:2]
    python = install(tmp_path / "env", "--no-deps", wheel("soma-bench"))
    bare = subprocess.run([python, "-c", imports], cwd=tmp_path, capture_output=True, text=True)
    assert "ModuleNotFoundError" in bare.stderr

    uv("pip", "install", "--quiet", "--python", python, wheel("soma-bench"))
    env = clean_env({"PATH": f"{python.parent}:/usr/bin:/bin", "LLM_BASE_URL": "http://gateway"})
    for argv in ([python, "-c", imports], ["bash", "-c", command]):
        subprocess.run(argv, cwd=tmp_path, env=env, check=True)
    assert (tmp_path / "run-7/sandbox-output/run-plan.json").is_file()
