"""A miner that has a model summarise each old stretch of the conversation, once."""

import hashlib
import json
import os

STRETCH = int(os.environ.get("SUMMARISER_STRETCH", "4"))  # turns in one summary
KEEP = int(os.environ.get("SUMMARISER_KEEP", "2"))  # the latest turns, which stay as they are

INSTRUCTIONS = (
    "You keep the notes of a coding agent. Summarise the steps that you are shown in at most 200 "
    "words. Keep every path, name, command and error that the task may still need."
)

# What stands for each stretch. A model would not write the same summary twice, and a changed
# message breaks the prompt cache from there on. Each attempt has a fresh copy of this module.
replacements = {}


def compress_messages(messages, metadata, services):
    """The messages, with a summary in place of each whole stretch that is old enough."""
    starts = [index for index, each in enumerate(messages) if each.get("role") == "assistant"]
    # Cut only where a turn begins, so that a tool call stays with its result.
    cuts = starts[: max(0, len(starts) - max(KEEP, 1) + 1) : STRETCH]
    stretches = [messages[cuts[index] : cuts[index + 1]] for index in range(len(cuts) - 1)]
    if not stretches:
        return messages

    new = [each for each in stretches if key_of(each) not in replacements]
    replies = services.model.complete_many([request_for(each, metadata) for each in new])
    for index, reply in enumerate(replies):
        if isinstance(reply, services.ServiceError):
            if reply.code != "too_long":
                raise reply
            replacements[key_of(new[index])] = None
        else:
            replacements[key_of(new[index])] = summary_of(new[index], reply)

    old = [message for each in stretches for message in replacements[key_of(each)] or each]
    return messages[: cuts[0]] + old + messages[cuts[-1] :]


def request_for(stretch, metadata):
    """The stretch goes in as it is, tool calls and all, whichever API the agent speaks."""
    messages = [
        {"role": "system", "content": INSTRUCTIONS},
        {"role": "user", "content": f"The task: {metadata.get('task', 'unknown')}"},
        *stretch,
        {"role": "user", "content": "Now write the summary of these steps."},
    ]
    return {"messages": messages, "max_tokens": 2000}


def summary_of(stretch, reply):
    """The messages that replace a stretch; None if the summary is cut off, empty or no shorter."""
    summary = [{"role": "user", "content": f"[Summary of earlier steps]\n{reply['text']}"}]
    summary += [unmarked(each) for each in stretch if is_instruction(each)]
    is_whole = reply["finish_reason"] == "stop" and reply["text"].strip()
    return summary if is_whole and len(json.dumps(summary)) < len(json.dumps(stretch)) else None


def is_instruction(message):
    """What the user said meanwhile is kept word for word. Anthropic's tool results are not that."""
    content = message.get("content")
    blocks = content if isinstance(content, list) else []
    return message["role"] == "user" and all(each.get("type") != "tool_result" for each in blocks)


def key_of(stretch):
    """The same for a stretch at every call, although agents move their cache marks."""
    return hashlib.sha256(json.dumps(unmarked(stretch), sort_keys=True).encode()).hexdigest()


def unmarked(value):
    """Without cache marks, and without the block that a text is put in to carry one."""
    if isinstance(value, dict):
        return {name: unmarked(each) for name, each in value.items() if name != "cache_control"}
    if not isinstance(value, list):
        return value
    if len(value) == 1 and isinstance(value[0], dict) and value[0].get("type") == "text":
        return value[0].get("text")
    return [unmarked(each) for each in value]
