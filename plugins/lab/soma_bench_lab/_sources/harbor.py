"""Turning the steps that Harbor's agents write back into what they sent.

ATIF means an agent's step to be one call. Harbor converts each agent's own log, and so some steps
are only a part of a reply, and some text in them was added for people to read.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from soma_bench import files, recording
from soma_bench.messages import blocks, prompt_text
from soma_bench_lab._sources import saved

Step = dict[str, Any]

_REPLACES_HISTORY = {"context_management": {"boundary": "replace"}}
# Harbor repeats the output, and adds details, after what Claude Code's model was shown.
_APPENDIX = re.compile(
    r"(\A|\n\n)(\[std(out|err)\]\n|\[(exit_code|interrupted|is_image)\] |\[metadata\] \{"
    r"|\[error\] tool reported failure\Z)"
)


def threads(steps: list[Step]) -> list[list[Step]]:
    """The main agent's steps, and then those of each sub-agent whose steps lie between them."""
    by_agent: dict[str, list[Step]] = {"": []}
    tasks = 0
    for step in steps:
        extra = saved.part(step, "extra")
        agent = ""
        if extra.get("is_sidechain"):
            tasks += step["source"] == "user"  # without ids, each task starts a sub-agent
            agent = str(extra.get("agent_id") or tasks)
        by_agent.setdefault(agent, []).append(step)
    return list(by_agent.values())


def as_calls(steps: list[Step], agent: str, folder: Path) -> list[Step]:
    """With one step for each call of that agent. `folder` holds the trajectory's other files."""
    if agent.startswith("terminus"):
        steps = list(_of_terminus(steps, folder))
    has_counts = any(map(prompt_tokens, steps))
    joined: list[Step] = []
    for step in (_as_sent(each, agent) for each in steps):
        if joined and _are_one_reply(joined[-1], step, agent, has_counts):
            joined[-1] = _joined(joined[-1], step)
        else:
            joined.append(step)
    return joined


def references(step: Step) -> list[Step]:
    """Where the trajectories are of the sub-agents that it started."""
    field = "subagent_trajectory_ref"
    return [each for result in _results(step) for each in blocks(result, field=field)]


def _results(step: Step) -> list[Step]:
    return blocks(dict(saved.part(step, "observation")), field="results")


def _as_sent(step: Step, agent: str) -> Step:
    step = dict(step)
    match step.get("tool_calls"):
        case [{"function_name": name, "tool_call_id": call_id}]:
            if step.get("message") == f"Executed {name} {call_id}":
                step["message"] = ""
    if (step.get("reasoning_content") or "") in prompt_text(step.get("message")):
        step["reasoning_content"] = None
    if agent == "claude-code":
        step["observation"] = {"results": [_without_appendix(each) for each in _results(step)]}
        if step.get("model_name") == "<synthetic>":  # its own notice of an error
            step["llm_call_count"] = 0
    return step


def _without_appendix(result: Step) -> Step:
    content = result.get("content")
    if isinstance(content, str) and (found := _APPENDIX.search(content)):
        return result | {"content": content[: found.start()]}
    return result


def _are_one_reply(first: Step, second: Step, agent: str, has_counts: bool) -> bool:
    if not (_is_call(first) and _is_call(second)):
        return False
    if has_counts and agent in ("claude-code", "openhands") and not prompt_tokens(second):
        return True  # only the first part has the counts
    if has_counts and agent == "claude-code" and prompt_tokens(first) == prompt_tokens(second):
        return True  # or each part repeats them
    if second.get("llm_call_count") or (first.get("metrics") and second.get("metrics")):
        return False
    # A text, and then its tool calls: nothing came between them that a model could answer.
    return not first.get("tool_calls") and not _results(first) and bool(second.get("tool_calls"))


def _joined(first: Step, second: Step) -> Step:
    def texts(field: str) -> str:
        distinct = dict.fromkeys(prompt_text(each.get(field)) for each in (first, second))
        return "\n".join(filter(None, distinct))

    calls = [*blocks(first, field="tool_calls"), *blocks(second, field="tool_calls")]
    # The output count grows while a reply is streamed.
    fullest = max(first, second, key=lambda each: (prompt_tokens(each), _output_tokens(each)))
    return first | {
        "message": texts("message"),
        "reasoning_content": texts("reasoning_content"),
        "tool_calls": list({call["tool_call_id"]: call for call in calls}.values()),
        "observation": {"results": _results(first) + _results(second)},
        "metrics": fullest.get("metrics"),
    }


def _of_terminus(steps: list[Step], folder: Path) -> Iterator[Step]:
    """It sends its prompt as a user's message, and by default sends no reasoning back."""
    # Before ATIF 1.5, only the lack of counts showed that a step was copied from another file.
    first_call = next((index for index, each in enumerate(steps) if prompt_tokens(each)), 0)
    steps = [each | {"source": "user"} for each in steps[:1]] + steps[1:]
    for index, step in enumerate(steps):
        if step["source"] == "system" and references(step):
            # It goes on from its prompt, and from the questions that it asked about the summary.
            yield steps[0] | {"extra": _REPLACES_HISTORY}
            yield from _questions(step, folder)
        else:
            is_copied = step.get("is_copied_context") or index < first_call
            yield step | {"is_copied_context": is_copied, "reasoning_content": None}


def _questions(summary: Step, folder: Path) -> Iterator[Step]:
    for reference in references(summary):
        path = folder / Path(str(reference.get("trajectory_path"))).name
        if path.name.endswith("-questions.json") and path.is_file():
            trajectory = files.read_json(path)
            recording.check_trajectory(trajectory)
            for step in trajectory["steps"]:
                yield step | {"is_copied_context": True, "reasoning_content": None}


def _is_call(step: Step) -> bool:
    is_new = not step.get("is_copied_context") and step.get("llm_call_count") != 0
    return is_new and step["source"] == "agent"


def prompt_tokens(step: Step) -> int:
    """Its count, or 0."""
    return saved.count(saved.part(step, "metrics"), "prompt_tokens")


def _output_tokens(step: Step) -> int:
    return saved.count(saved.part(step, "metrics"), "completion_tokens")
