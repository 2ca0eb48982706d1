"""Which of a request's user messages is the task."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, takewhile

from soma_bench._model.work import Message
from soma_bench.messages import blocks, text_of

# How agents begin what they say of the machine and the repository, in the user's name.
_CONTEXT = ("<environment_context>", "<user_instructions>", "# AGENTS.md instructions")


def find_task(messages: list[Message], prompt: str | None) -> int | None:
    """The first user message that quotes the prompt, or else the first that is not context.

    The second is a sub-agent's brief, or the summary that an agent has put in the task's place.
    """
    if wanted := _words(prompt or ""):
        for index in _spoken(messages):
            if wanted in _words(task_text(messages, index)):
                return index
    return next(chain(_spoken(messages), _users(messages)), None)


def opening(messages: list[Message], task: int | None, *, whole: bool) -> set[int]:
    """The task, and the user messages that lead up to it before the model has spoken.

    With `whole`, also those that follow it until then.
    """
    if task is None:
        return set()
    before_reply = takewhile(lambda each: each.get("role") != "assistant", messages)
    users = [index for index, each in enumerate(before_reply) if each.get("role") == "user"]
    return {task, *(index for index in users if whole or index < task)}


def task_text(messages: list[Message], index: int | None) -> str:
    """The text of that message, with its text blocks joined by newlines."""
    return "" if index is None else text_of(_texts(messages[index]))


def _users(messages: list[Message]) -> Iterator[int]:
    return (index for index, each in enumerate(messages) if each.get("role") == "user")


def _spoken(messages: list[Message]) -> Iterator[int]:
    return (index for index in _users(messages) if not _is_context(messages[index]))


def _words(text: str) -> str:
    """An agent may indent the prompt, or change its line ends."""
    return " ".join(text.split())


def _texts(message: Message) -> list[str]:
    if isinstance(content := message.get("content"), str):
        return [content]
    return [text_of(block) for block in blocks(message, "text")]


def _is_context(message: Message) -> bool:
    """A message that goes on after its context holds the task too."""
    text = text_of(_texts(message)).strip()
    return text.startswith(_CONTEXT) and (text.endswith(">") or "</" not in text)
