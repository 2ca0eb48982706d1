"""Where Anthropic takes a `system` note: between a user's turn and the reply to it."""

from __future__ import annotations

from soma_bench._model.work import Message


def with_notes_in_place(messages: list[Message]) -> list[Message]:
    """Each note moves to the end of the user's turn that it lies in, or that came last."""
    ordered: list[Message] = []
    notes: list[Message] = []
    replies: list[Message] = []
    for message in messages:
        if message.get("role") == "system":
            notes.append(message)
        elif message.get("role") != "user":
            replies.append(message)
        elif not replies:
            ordered.append(message)
        elif ordered:
            ordered += [*notes, *replies, message]
            notes, replies = [], []
        else:  # no user has spoken yet, so the notes wait
            ordered += [*replies, message]
            replies = []
    return ordered + notes + replies
