"""Turning a script's actions into calls of the tools that an agent offers."""

from __future__ import annotations

import json
import re
import shlex

from attrs import evolve

from soma_bench.testing._script import (
    Action,
    Conversation,
    CustomToolCall,
    Edit,
    Read,
    Say,
    Shell,
    ToolCall,
    Write,
)

_REPLACE = (
    "import os, sys; path, old, new = map(os.fsencode, sys.argv[1:]);"
    " text = open(path, 'rb').read(); assert old in text;"
    " open(path, 'wb').write(text.replace(old, new, 1))"
)
# Real agents would send a slow command to the background, and the script on without it.
_SHELL_EXTRAS = {"description": "Run a command", "initial_wait": 300, "yieldMs": 120_000}
_CODEX_LONGEST_WAIT_MS = 30_000
_CODEX_RUN_TO_THE_END = """\
// @exec: {"yield_time_ms": 300000}
let result = await tools.exec_command({cmd: %s});
let output = result.output;
while (result.session_id) {
  result = await tools.write_stdin({session_id: result.session_id});
  output += result.output;
}
text(output);"""


def in_agents_terms(action: Action, talk: Conversation) -> Say | ToolCall | CustomToolCall:
    """Use the agent's own file tools where it has them, else its shell."""
    chosen = _call_for(action, talk)
    if isinstance(chosen, Say) or chosen.namespace:
        return chosen
    return evolve(chosen, namespace=talk.namespace_of(chosen.name))


def _call_for(action: Action, talk: Conversation) -> Say | ToolCall | CustomToolCall:
    tools = talk.tools
    match action:
        case Read(path) if "read" in tools:
            return ToolCall("read", {"path": path})
        case Read(path) if "view" in tools:
            return ToolCall("view", {"path": _absolute(path, talk)})
        case Read(path) if "Read" in tools:
            return ToolCall("Read", {"file_path": path})
        case Read(path):
            return _shell(shlex.join(["cat", path]), talk)
        case Write(path, text) if "write" in tools:
            return ToolCall("write", {"path": path, "content": text})
        case Write(path, text) if "Write" in tools:
            return ToolCall("Write", {"file_path": path, "content": text})
        case Write(path, text) if _is_codex(talk) and _fits_a_patch(text):
            return _apply_patch(path, text, talk)
        case Write(path, text):
            script = 'mkdir -p "$(dirname "$1")" && printf %s "$2" > "$1"'
            return _shell(shlex.join(["sh", "-c", script, "sh", path, text]), talk)
        case Edit(path, old, new) if "edits" in tools.get("edit", ()):
            return ToolCall("edit", {"path": path, "edits": [{"oldText": old, "newText": new}]})
        case Edit(path, old, new) if "old_str" in tools.get("edit", ()):
            return ToolCall("edit", {"path": _absolute(path, talk), "old_str": old, "new_str": new})
        case Edit(path, old, new) if "Edit" in tools:
            return ToolCall("Edit", {"file_path": path, "old_string": old, "new_string": new})
        case Edit(path, old, new):
            return _shell(shlex.join(["python3", "-c", _REPLACE, path, old, new]), talk)
        case Shell(command):
            return _shell(command, talk)
        case _:
            return action


def _shell(command: str, talk: Conversation) -> ToolCall | CustomToolCall:
    tools = talk.tools
    if _runs_javascript(talk):
        return CustomToolCall("exec", _CODEX_RUN_TO_THE_END % json.dumps(command))
    if "exec_command" in tools:
        return ToolCall("exec_command", {"cmd": command, "yield_time_ms": _CODEX_LONGEST_WAIT_MS})
    name = next((name for name in ("exec", "bash", "Bash", "shell") if name in tools), None)
    if name is None:
        raise LookupError(f"the agent offers no shell tool, only: {', '.join(tools) or 'nothing'}")
    extras = {key: value for key, value in _SHELL_EXTRAS.items() if key in tools[name]}
    return ToolCall(name, {"command": command} | extras)


def _runs_javascript(talk: Conversation) -> bool:
    """With most models of its catalogue, Codex has one tool, whose code calls all the others."""
    return "exec" in talk.custom_tools


def _is_codex(talk: Conversation) -> bool:
    return _runs_javascript(talk) or "exec_command" in talk.tools


def _fits_a_patch(text: str) -> bool:
    return text.endswith("\n") and "\r" not in text


def _apply_patch(path: str, text: str, talk: Conversation) -> ToolCall | CustomToolCall:
    """Codex's one file tool. A model that it does not know gets it as a command."""
    lines = "".join(f"+{line}\n" for line in text.split("\n")[:-1])
    patch = f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch\n"
    if _runs_javascript(talk):
        return CustomToolCall("exec", f"text(await tools.apply_patch({json.dumps(patch)}));")
    if "apply_patch" in talk.custom_tools:
        return CustomToolCall("apply_patch", patch)
    return _shell(shlex.join(["apply_patch", patch]), talk)


def _absolute(path: str, talk: Conversation) -> str:
    """Copilot's file tools take absolute paths; its system prompt says where it is."""
    found = re.search(r"Current working directory: (.+)", str(talk.messages[0]["content"]))
    return path if path.startswith("/") or not found else f"{found[1].strip()}/{path}"
