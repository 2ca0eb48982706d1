"""What the driver does before it has a cluster: its messages, and what it would send."""

import socket
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

import soma_bench
from soma_bench import Context, Plan, Registry, Settings, UsageError
from soma_bench_ray import _archives
from soma_bench_ray._briefing import Briefing
from support import ROOT

TASKS = ROOT / "plugins/demo/soma_bench_demo/tasks"
MODEL = {"LLM_MODEL": "m", "LLM_BASE_URL": "http://127.0.0.1:1/v1", "LLM_API_KEY": "key"}


def briefing(folder, environment, **flags):
    registry, settings = Registry.discover(), Settings({"tasks": TASKS, **flags}, environment)
    context = Context(registry=registry, settings=settings, run_id="x", folder=folder, notify=print)
    return Briefing.of(context, Plan.of(registry, settings).attempts)


def test_without_ray_the_message_says_how_to_install_it(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(UsageError, match=r'pip install "\.\[ray\]"'):
        soma_bench.run(tasks=TASKS, backend="noop", executor="ray", output_dir=tmp_path)


@pytest.mark.parametrize(
    ("address", "message"),
    [("127.0.0.1:{port}", "No Ray cluster answers"), ("local", "use HOST:PORT")],
)
def test_a_wrong_address_is_refused_at_once(cli, address, message):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = address.format(port=closed.getsockname()[1])
        flags = ["--backend=noop", "--executor=ray", f"--ray-address={address}"]
        done = cli("run", "--tasks", TASKS, *flags)
    assert done.returncode == 2 and message in done.stderr


def test_only_the_variables_that_the_run_uses_travel(tmp_path):
    used = MODEL | {"SOMA_TASK_CPUS": "1", "GREETING": "hello"}
    unused = {"AWS_SECRET_ACCESS_KEY": "x", "HF_TOKEN": "x", "DOCKER_HOST": "x", "PATH": "x"}
    unused |= {"SOMA_BENCH_CACHE_DIR": "/mine", "SOMA_COPILOT_ARGS": "x"}
    flags = {"backend": "command", "command": "true", "command_env": ["GREETING"]}
    assert briefing(tmp_path, used | unused, **flags).settings.environment == used


def test_a_plugin_folder_travels_with_its_links_followed_and_without_keys(tmp_path):
    plugin = tmp_path / "plugin"
    for name in ("index.js", ".env", ".git/HEAD", "venv/pyvenv.cfg", "old/run.json", "../lib/a.py"):
        (plugin / name).parent.mkdir(parents=True, exist_ok=True)
        (plugin / name).write_text("text")
    (plugin / "openclaw.plugin.json").write_text('{"id": "mine"}')
    (plugin / "lib").symlink_to("../lib")
    (plugin / "loop").symlink_to(".")
    there = tmp_path / "node/plugin"

    def send(parcel):
        with tempfile.TemporaryFile() as archive:
            contents = parcel.contents(tmp_path / "out")
            _archives.pack(archive, parcel.path.parent, contents, follow_links=parcel.is_program)
            _archives.replace(archive, there)
        return there

    variables = MODEL | {"SOMA_OPENCLAW_PLUGIN_PATH": str(plugin)}
    settings = briefing(tmp_path, variables, backend="openclaw").settings_on(send)

    assert settings.environment["SOMA_OPENCLAW_PLUGIN_PATH"] == str(there)
    arrived = {str(path.relative_to(there)) for path in there.rglob("*")}
    assert arrived == {"index.js", "openclaw.plugin.json", "lib", "lib/a.py"}
    assert not (there / "lib").is_symlink()


def test_a_broken_transfer_leaves_the_old_folder_as_it_was(tmp_path):
    for name, text in (("old/attempt/patch", "old"), ("new/attempt/patch", "new" * 100_000)):
        Path(tmp_path, name).parent.mkdir(parents=True)
        Path(tmp_path, name).write_text(text)
    with tempfile.TemporaryFile() as archive:
        _archives.pack(archive, tmp_path / "new", _archives.walk(tmp_path / "new/attempt"))
        archive.truncate(archive.tell() // 2)
        with pytest.raises((EOFError, tarfile.TarError)):
            _archives.replace(archive, tmp_path / "old/attempt")
    assert [path.read_text() for path in tmp_path.glob("old/*/*")] == ["old"]
