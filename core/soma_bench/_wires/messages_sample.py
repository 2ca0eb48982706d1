"""A made-up history in Anthropic's form, with enough of everything that a miner would cut some."""

from __future__ import annotations

from soma_bench._model.work import Message

_TURNS = 40


def sample_histories() -> list[list[Message]]:
    """Three calls of one attempt: long listings, logs and repeats, in blocks as agents send."""
    history: list[Message] = [{"role": "user", "content": [_text("Make the tests pass.")]}]
    for turn in range(_TURNS):
        command, output = _step(turn)
        call_id = f"toolu_{turn}"
        use = {"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": command}}
        said = [_text(f"Step {turn}. " + "I will look at this more closely. " * (turn % 12)), use]
        if turn == 0:
            said.insert(0, {"type": "thinking", "thinking": "First look.", "signature": "c2ln"})
        content = [_text(output)] if turn % 7 == 6 else output
        result = {"type": "tool_result", "tool_use_id": call_id, "content": content}
        history += [{"role": "assistant", "content": said}, {"role": "user", "content": [result]}]
    return [history[: 2 * turns + 1] for turns in (2, _TURNS - 1, _TURNS)]


def _step(turn: int) -> tuple[str, str]:
    """A command and what it prints."""
    if turn % 3 == 0:
        lines = [f"tests/test_rules.py::test_{n} \x1b[32mPASSED\x1b[0m   " for n in range(150)]
        lines += ["", "", "", "Traceback (most recent call last):", "AssertionError: 2 != 3"]
        return "pytest -v", "\n".join([*lines, "=" * 30 + " 1 failed " + "=" * 30])
    if turn % 3 == 1:
        length = 1500 if turn == 1 else 120
        lines = [f"{n:6}\t    rule_{turn}_{n} = total * rate  # in cents" for n in range(1, length)]
        return f"cat -n rules_{turn}.py", "\n".join(lines)
    return "cat rates.json", str(list(range(turn * 20)))


def _text(text: str) -> Message:
    return {"type": "text", "text": text}
