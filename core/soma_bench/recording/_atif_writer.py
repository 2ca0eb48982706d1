"""An attempt's trajectory in ATIF, Harbor's format, made from the proxy's record."""

from __future__ import annotations

from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any

from soma_bench._model.tasks import Attempt
from soma_bench._model.usage import Usage
from soma_bench._model.work import Message
from soma_bench.files import dumps, loads
from soma_bench.layout import AttemptFolder
from soma_bench.messages import as_chat, blocks, messages_of, shared_prefix
from soma_bench.recording._calls import Call, read_calls

Json = dict[str, Any]


def write_trajectory(folder: Path, attempt: Attempt, version: str) -> Path:
    """Write it beside the recording in `folder`, and return its path.

    The messages are the agent's own, before any miner; the metrics are what was billed.
    """
    threads = _threads_of(folder)
    name = "/".join(map(str, attempt.key))
    agent = {"name": attempt.arm.backend, "version": version}
    if threads:
        main = threads[0].to_json(agent, name)
    else:  # ATIF demands a step
        prompt_only = {"step_id": 1, "source": "user", "message": attempt.task.prompt}
        main = _document(agent, name, [prompt_only], Usage())
    others = [each.to_json(agent, f"{name}#{n}") for n, each in enumerate(threads[1:], 1)]
    if others:
        main["subagent_trajectories"] = others
        main["final_metrics"] |= _totals(sum((thread.usage for thread in threads), Usage()))
    path = AttemptFolder(folder).trajectory
    path.write_bytes(dumps(main))
    return path


def _threads_of(folder: Path) -> list[_Thread]:
    """Calls belong together if they open alike. A forwarder's come last."""
    threads: list[_Thread] = []
    for call in read_calls(folder):
        messages = as_chat(call.wire, call.request)
        opening = _opening_of(messages)
        thread = next((each for each in threads if each.takes(call, opening)), None)
        if thread is None:
            thread = _Thread(call, opening)
            threads.append(thread)
        thread.add(call, messages)
    return sorted(threads, key=lambda thread: thread.is_the_miners)


def _opening_of(messages: list[Message]) -> list[str]:
    """The first user messages. An agent may give its sub-agents the same one before their tasks."""
    from_the_first = dropwhile(lambda each: each["role"] != "user", messages)
    users = takewhile(lambda each: each["role"] == "user", from_the_first)
    return [message["content"] for message in users] or [""]


def _tools_of(call: Call) -> Any:
    """They may also be in items of the history."""
    items = [each for each in messages_of(call.wire, call.request) if isinstance(each, dict)]
    in_history = [tool for item in items for tool in blocks(item, field="tools")]
    return in_history or call.request.get("tools")


class _Thread:
    """The calls that continue one conversation: the agent's, or a sub-agent's."""

    def __init__(self, first: Call, opening: list[str]) -> None:
        self.usage = Usage()
        self.is_the_miners = first.by_miner
        self._opening = opening
        self._tools = _tools_of(first)
        self._model = (first.sent or first.request).get("model")
        self._steps: list[Json] = []
        self._seen: list[Message] = []
        self._unanswered: list[Json] = []
        self._reply_has_a_step = False

    def takes(self, call: Call, opening: list[str]) -> bool:
        """Whether the call is of this conversation. A summary may have joined its opening."""
        opens_alike = all(old == new for old, new in zip(self._opening, opening, strict=False))
        return opens_alike and call.by_miner == self.is_the_miners

    def add(self, call: Call, messages: list[Message]) -> None:
        """Add a step for each message that is new in this call, and one for its reply."""
        for message in messages[shared_prefix(self._seen, messages) :]:
            if message["role"] == "tool":
                self._observe(message)
            elif message["role"] != "assistant":
                source = "user" if message["role"] == "user" else "system"
                self._steps.append({"source": source, "message": message["content"]})
            elif self._reply_has_a_step:  # the agent sends our last reply back
                self._reply_has_a_step = False
            else:
                self._reply(message, {"is_copied_context": True})
        self._seen = messages
        self.usage += call.usage
        if call.reply and _agent_got_reply(call):
            self._reply(call.reply, {"timestamp": call.started, "metrics": _metrics(call.usage)})
            self._reply_has_a_step = True

    def to_json(self, agent: Json, name: str) -> Json:
        """The ATIF document of this conversation."""
        agent = agent | {"model_name": self._model}
        if self.is_the_miners:
            agent["name"] = "compressor"
        if isinstance(self._tools, list):
            agent["tool_definitions"] = self._tools
        steps = self._steps or [{"source": "user", "message": ""}]
        numbered = [{"step_id": number} | step for number, step in enumerate(steps, 1)]
        return _document(agent, name, numbered, self.usage)

    def _reply(self, message: Message, extra: Json) -> None:
        step = {"source": "agent", "message": message["content"]} | extra
        if reasoning := message.get("reasoning_content"):
            step["reasoning_content"] = reasoning
        self._unanswered = [_tool_call(each) for each in message.get("tool_calls", ())]
        if self._unanswered:
            step["tool_calls"] = list(self._unanswered)
        self._steps.append(step)

    def _observe(self, message: Message) -> None:
        step = next((each for each in reversed(self._steps) if each["source"] == "agent"), None)
        if step is None:
            step = {"source": "system", "message": ""}
            self._steps.append(step)
        result = {"content": message["content"]}
        # Some agents rewrite call ids, so order decides when no id matches.
        named = [c for c in self._unanswered if c["tool_call_id"] == message["tool_call_id"]]
        if self._unanswered:
            call = (named or self._unanswered)[0]
            self._unanswered.remove(call)
            result["source_call_id"] = call["tool_call_id"]
        step.setdefault("observation", {"results": []})["results"].append(result)


def _agent_got_reply(call: Call) -> bool:
    # With `--on-miner-error passthrough`, a good call carries the miner's error.
    is_an_answer = call.relayed or (call.by_miner and not call.control)
    return is_an_answer and (not call.error or call.miner == "failed")


def _metrics(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.prompt_tokens,
        "cached_tokens": usage.cache_read_tokens,
        "completion_tokens": usage.output_tokens,
        "cost_usd": usage.cost,
        "extra": {"cache_creation_tokens": usage.cache_creation_tokens},
    }


def _tool_call(call: Message) -> Json:
    text = call["function"]["arguments"]
    try:
        arguments = loads(text)
    except ValueError:
        arguments = None
    if not isinstance(arguments, dict):  # ATIF demands an object
        arguments = {"input": text}
    return {
        "tool_call_id": call["id"],
        "function_name": call["function"]["name"],
        "arguments": arguments,
    }


def _document(agent: Json, name: str, steps: list[Json], usage: Usage) -> Json:
    return {
        "schema_version": "ATIF-v1.8",
        "session_id": name.partition("#")[0],
        "trajectory_id": name,
        "agent": agent,
        "steps": steps,
        "final_metrics": _totals(usage) | {"total_steps": len(steps)},
    }


def _totals(usage: Usage) -> Json:
    return {
        "total_prompt_tokens": usage.prompt_tokens,
        "total_cached_tokens": usage.cache_read_tokens,
        "total_completion_tokens": usage.output_tokens,
        "total_cost_usd": usage.cost,
    }
