"""Runs of the real OpenClaw that several tests share, since a gateway is slow to start."""

import json
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from soma_bench.testing import ScriptedModel, by_prompt
from support import BASE_IMAGE, ROOT, SOMA_BENCH, clean_env, rows
from support.backends import BUGGY

EXAMPLE = ROOT / "examples/context-engine"
CHECK = ["grep", "-q", "level - 1", "lamp.py"]


def write_task(folder, name, **fields):
    """Its prompt holds `[name]`."""
    task = folder / "tasks" / name
    (task / "repo").mkdir(parents=True)
    (task / "repo/lamp.py").write_text(BUGGY)
    described = {"instruction": f"Fix dim. [{name}]", "checks": [CHECK], "image": BASE_IMAGE}
    (task / "task.yaml").write_text(json.dumps(described | fields))


def by_name(scripts):
    return by_prompt({f"[{name}]": script for name, script in scripts.items()})


def start(folder, model, *args, env=None):
    tasks = [] if "--tasks" in args else ["--tasks", "tasks"]
    flags = ["--backend", "openclaw", "--output-dir", "out", "--retry-delay", 0, *tasks, *args]
    with (folder / "said.txt").open("wb") as said:
        return subprocess.Popen(
            [SOMA_BENCH, "run", *map(str, flags)],
            cwd=folder,
            env=clean_env(model.env | (env or {})),
            stdin=subprocess.DEVNULL,
            stdout=said,
            stderr=said,
        )


def run(folder, script, *args, env=None):
    with ScriptedModel(script) as model, start(folder, model, *args, env=env) as process:
        try:
            code = process.wait()
        finally:
            process.kill()
    return Finished(folder, model, code)


@dataclass
class Finished:
    folder: Path
    model: ScriptedModel
    code: int

    def __post_init__(self):
        self.out = self.folder / "out"
        self.said = (self.folder / "said.txt").read_text()
        print(self.said)
        self.rows = rows(self.out) if (self.out / "output.jsonl").exists() else []

    def row(self, name):
        (found,) = (row for row in self.rows if row["instance_id"] == name)
        return found

    def requests(self, name):
        return [each.body for each in self.model.exchanges if f"[{name}]" in each.text]

    def results(self, name):
        """The tool results in the task's last request."""
        return tool_results(self.requests(name)[-1])

    def files_with(self, text):
        files = (path for path in self.out.rglob("*") if path.is_file())
        return [path for path in files if text.encode() in path.read_bytes()]


def tool_results(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]


def write_plugin(folder, assemble=None, **files):
    """The example plugin, with another body for `assemble(params)` or other files."""
    plugin = shutil.copytree(EXAMPLE, folder / "plugin")
    if assemble:
        (plugin / "index.js").write_text(
            'import fs from "node:fs";\nlet calls = 0;\n'
            f"async function assemble(params) {{ calls++; {assemble} }}\n"
            "export default { register: (api) =>"
            ' api.registerContextEngine("soma-miner", () => ({ info: {}, assemble })) };\n'
        )
    for name, text in files.items():
        (plugin / ".".join(name.rsplit("_", 1))).write_text(text)
    return plugin


def write_hook(folder, register):
    """A plugin for OpenClaw's own settings, with the folder's name as its id."""
    shutil.copytree(ROOT / "examples/hook/openclaw", folder)
    for path in folder.glob("*.json"):
        path.write_text(path.read_text().replace("brief", folder.name))
    (folder / "index.js").write_text(f"export default {{ register(api) {{ {register} }} }};")
