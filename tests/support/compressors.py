"""The manual's table of agents against kinds of compressor, and a manifest's arm for each cell."""

import json
import re
import shlex
from pathlib import Path

from soma_bench.testing import TINY_AGENT
from support import ROOT
from support.forwarding import CUT_PROXY
from support.miner_model import SMALL, SUMMARISER
from support.proxies import environment_with

PAGE = ROOT / "docs/compressors.md"
EXAMPLES = ROOT / "examples"
NOTES_SERVER = Path(__file__).with_name("notes_server.py")
MESSAGES_AGENT = Path(__file__).with_name("messages_agent.py")

AGENTS = {
    "OpenClaw": {"backend": "openclaw"},
    "Copilot CLI": {"backend": "copilot"},
    "Claude Code": {"backend": "claude-code", "model": "claude-scripted"},
    "Codex": {"backend": "codex"},
    "Any command": {"backend": "command", "options": {"command": shlex.join(TINY_AGENT)}},
}


def cells():
    """The text of each, by its agent and kind."""
    section = PAGE.read_text().partition("## Which agent supports which kind")[2]
    lines = re.findall(r"^\| (.*) \|$", section, re.MULTILINE)
    (_, *agents), *rows = (line.split(" | ") for line in lines)
    return {
        (agent, kind): text
        for kind, *texts in rows
        for agent, text in zip(agents, texts, strict=True)
    }


def miner(agent):
    """A function, in a folder, that calls a third party's library."""
    requirements = (EXAMPLES / "distil/requirements.txt").read_text().split()
    options = {"miner_python": str(environment_with(*requirements) / "bin/python")}
    if agent == "Claude Code":
        options["miner_view"] = "chat"
    return {"miner": str(EXAMPLES / "distil"), "options": options}


def proxy(agent):
    return {"proxy": CUT_PROXY}


def miner_with_a_model(agent):
    at_once = {"SUMMARISER_STRETCH": "1", "SUMMARISER_KEEP": "1"}
    return {"miner": str(SUMMARISER), "miner_model": SMALL, "miner_env": at_once}


def hook(agent):
    folder = EXAMPLES / "hook"
    fields = {"programs": [str(folder / "brief")]}
    if agent != "OpenClaw":
        return fields | {"settings": json.loads((folder / "settings.json").read_text())}
    arm = json.loads((folder / "openclaw.json").read_text())["arms"][1]
    mounts = [f"{folder}/{mount}" for mount in arm["mounts"]]
    return fields | {"mounts": mounts, "settings": arm["settings"]}


def mcp_server(agent):
    server = {"command": "python3", "args": ["/opt/notes.py"], "env": {"NOTE": "lamp oil"}}
    return {"mounts": [f"{NOTES_SERVER}:/opt/notes.py"], "mcp_servers": {"notes": server}}


def providers_own(agent):
    if agent == "Codex":
        compaction = {"type": "compaction", "compact_threshold": 100_000}
        return {"extra_body": {"context_management": [compaction]}}
    edits = {"edits": [{"type": "clear_tool_uses_20250919"}]}
    on_messages = {
        "Copilot CLI": {"copilot_api": "anthropic"},
        "Any command": {"command": shlex.join(["python3", "-c", MESSAGES_AGENT.read_text()])},
    }
    return {"extra_body": {"context_management": edits}, "options": on_messages.get(agent, {})}


def context_engine(agent):
    return {"options": {"openclaw_plugin_path": str(EXAMPLES / "context-engine")}}
