"""The test kit: a scripted model that real agents can talk to, and a tiny agent."""

from pathlib import Path

from soma_bench.testing._provider import Provider
from soma_bench.testing._script import (
    Billed,
    Conversation,
    CustomToolCall,
    Cut,
    Edit,
    Fault,
    Read,
    Say,
    Script,
    Shell,
    Stale,
    Stall,
    Step,
    Thinking,
    ToolCall,
    Unbilled,
    Write,
    by_prompt,
    steps,
    summarising,
)
from soma_bench.testing._server import Exchange, ScriptedModel

TINY_AGENT = ["python3", "-c", (Path(__file__).parent / "_tiny_agent.py").read_text("utf-8")]
"""The command line of an agent with one `bash` tool, for the `command` backend."""

__all__ = [
    "TINY_AGENT",
    "Billed",
    "Conversation",
    "CustomToolCall",
    "Cut",
    "Edit",
    "Exchange",
    "Fault",
    "Provider",
    "Read",
    "Say",
    "Script",
    "ScriptedModel",
    "Shell",
    "Stale",
    "Stall",
    "Step",
    "Thinking",
    "ToolCall",
    "Unbilled",
    "Write",
    "by_prompt",
    "steps",
    "summarising",
]
