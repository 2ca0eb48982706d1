"""A made-up history in Anthropic's form, with enough of everything that a miner would cut some."""

from __future__ import annotations

from soma_bench._model.work import Message

_TURNS = 40


def sample_histories() -> list[list[Message]]:
    """Three calls of one attempt: long listings, logs and repeats, in blocks as agents send."""
    history: list[Message] = [{"role": "user", "content": [_text("Make the tests pass.")]}]
    for turn in range(_TURNS):
        tool, arguments, output = _step(turn)
        call_id = f"toolu_{turn}"
        use = {"type": "tool_use", "id": call_id, "name": tool, "input": arguments}
        said = [_text(f"Step {turn}. " + "I will look at this more closely. " * (turn % 12)), use]
        if turn == 0:
            said.insert(0, {"type": "thinking", "thinking": "First look.", "signature": "c2ln"})
        content = [_text(output)] if turn % 7 == 6 else output
        result: Message = {"type": "tool_result", "tool_use_id": call_id, "content": content}
        if turn % 6 == 3:
            result["is_error"] = True
        history += [{"role": "assistant", "content": said}, {"role": "user", "content": [result]}]
    return [history[: 2 * turns + 1] for turns in (2, _TURNS - 1, _TURNS)]


def _step(turn: int) -> tuple[str, dict[str, str], str]:
    """One of Claude Code's tools, its arguments and its result."""
    if turn % 3 == 0:
        lines = [f"tests/test_rules.py::test_{n} \x1b[32mPASSED\x1b[0m   " for n in range(150)]
        lines += ["", "", "", "Traceback (most recent call last):", "AssertionError: 2 != 3"]
        lines.append("=" * 30 + " 1 failed " + "=" * 30)
        return "Bash", {"command": "pytest -v"}, "\n".join(lines)
    if turn % 3 == 1:
        length = 1500 if turn == 1 else 120
        lines = [f"{n:6}\t    rule_{turn}_{n} = total * rate  # in cents" for n in range(1, length)]
        if turn % 2:
            return "Read", {"file_path": "/repo/rules.py"}, "\n".join(map(str.lstrip, lines))
        return "Bash", {"command": f"cat -n rules_{turn}.py"}, "\n".join(lines)
    if turn % 2:
        lines = [f"src/rules_{n}.py:{turn}:    total = price * rate" for n in range(200)]
        return "Grep", {"pattern": "rate", "output_mode": "content"}, "\n".join(lines)
    return "Bash", {"command": "cat rates.json"}, str(list(range(turn * 20)))


def _text(text: str) -> Message:
    return {"type": "text", "text": text}
