"""Made-up conversations in the shapes that real agents send, for `miner check`."""

from __future__ import annotations

import json
from collections.abc import Iterator

from attrs import frozen

from soma_bench import Message
from soma_bench_lab._sources.conversations import Conversation, requests_of

_SYSTEM = "You are a coding agent in /repo. Use the tools, and run the tests before you finish."
_TASK = "Invoices with a discount are one cent short. Find the cause in ledger/ and fix it."
_FOLLOW_UP = (
    "Two more things before you go on. Keep every public signature as it is, since other services "
    "import this package and we cannot release them together. And do not edit the tests: they "
    "come from the finance team's worked examples, so if one fails, the code is what is wrong."
)
_NOUNS = ("discount", "tax", "fee", "refund", "credit", "rebate", "deposit", "tip", "duty", "levy")
_VERBS = ("apply", "split", "merge", "round", "check", "post")
_BUG = ("apply", "discount")
_SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}


@frozen
class _Turn:
    """What the agent says in one reply, and what its commands print."""

    thought: str
    results: dict[str, str]
    """By command. Several are parallel calls."""


def samples() -> Iterator[Conversation]:
    """The same work three times: with Chat tool calls, Anthropic blocks and commands in text."""
    tool = {"name": "bash", "description": "Run a shell command."}
    chat = {"tools": [{"type": "function", "function": tool | {"parameters": _SCHEMA}}]}
    anthropic = {"system": _SYSTEM, "tools": [tool | {"input_schema": _SCHEMA}]}
    yield Conversation("chat", requests_of(_chat(_turns()), chat))
    yield Conversation("anthropic", requests_of(_anthropic(_turns()), anthropic))
    yield Conversation("text-commands", requests_of(_text_commands(_turns()[:8]), {}))


def _source(module: str, rounding: str = "ROUND_DOWN") -> list[str]:
    lines = [f'"""The {module} rules."""', "", "from decimal import Decimal, ROUND_DOWN", ""]
    # The module with the bug is long enough for a miner to want to cut it.
    verbs = _VERBS if module == "invoice" else _VERBS[:2]
    for verb in verbs:
        for noun in _NOUNS:
            mode = rounding if (verb, noun) == _BUG else "ROUND_HALF_EVEN"
            lines += [
                "",
                f"def {verb}_{noun}({module}, rate):",
                f'    """{verb.title()} the {noun} of one {module}, in whole cents."""',
                f"    {noun} = {module}.total * Decimal(rate)",
                f"    return {noun}.quantize(CENT, rounding={mode})",
            ]
    return lines


def _listing(lines: list[str], first: int = 1, last: int | None = None) -> str:
    return "\n".join(f"{n:6}\t{line}" for n, line in enumerate(lines[first - 1 : last], first))


def _tests(failing: bool) -> str:
    lines = ["=" * 28 + " test session starts " + "=" * 28, "collected 60 items", ""]
    for verb in _VERBS:
        for noun in _NOUNS:
            failed = failing and (verb, noun) == _BUG
            verdict = "\x1b[31mFAILED\x1b[0m" if failed else "\x1b[32mPASSED\x1b[0m"
            lines.append(f"tests/test_invoice.py::test_{verb}_{noun} {verdict}")
    if failing:
        lines += ['>   assert apply_discount(invoice, "0.15") == Decimal("3.00")']
        lines += ["E   AssertionError: 2.99 != 3.00", "tests/test_invoice.py:12: AssertionError"]
        lines += ["1 failed, 59 passed"]
    else:
        lines += ["60 passed"]
    return "\r\n".join(lines)


def _turns() -> list[_Turn]:
    old = _source("invoice")
    new = _source("invoice", "ROUND_HALF_EVEN")
    modules = ("account", "journal", "payment", "report", "customer", "export")
    files = "\n".join(f"ledger/{name}.py" for name in ("invoice", *modules))
    install = "\n".join(f"Requirement already satisfied: ledger-{n} in /opt/env" for n in _NOUNS)
    show = "cat -n ledger/invoice.py"
    test = "pytest -v"
    return [
        _Turn("First the layout.", {"ls ledger/*": files, "git status --short": ""}),
        _Turn("Install it.", {"pip install -e .": f"{install}\n10%\r60%\r100%\nInstalled ledger"}),
        _Turn("See it fail.", {test: _tests(failing=True)}),
        _Turn("Read the module.", {show: _listing(old)}),
        _Turn("A sample invoice.", {"cat sample.txt": "Café Größe 請求書 €19,99 🧾\n" * 3}),
        _Turn("Is it flaky?", {test: _tests(failing=True)}),
        _Turn("The rates.", {"cat rates.json": json.dumps({n: list(range(90)) for n in _NOUNS})}),
        *(
            _Turn(f"Does {name} round too?", {f"cat -n ledger/{name}.py": _listing(_source(name))})
            for name in modules
        ),
        _Turn("Round half to even.", {"sed -i 10s/DOWN/HALF_EVEN/ ledger/invoice.py": ""}),
        _Turn("Check the edit.", {f"{show} | head -40": _listing(new, last=40)}),
        _Turn("Run the tests again.", {test: _tests(failing=False)}),
    ]


def _chat(turns: list[_Turn]) -> list[Message]:
    """Some turns have the shapes that trip miners: content in parts, or none at all."""
    messages: list[Message] = [{"role": "system", "content": _SYSTEM}, _user(_TASK)]
    for number, turn in enumerate(turns):
        calls = []
        results = []
        for position, (command, output) in enumerate(turn.results.items()):
            name = f"call_{number}_{position}"
            function = {"name": "bash", "arguments": json.dumps({"command": command})}
            calls.append({"id": name, "type": "function", "function": function})
            content = [_text(output)] if number % 5 == 4 else output
            results.append({"role": "tool", "tool_call_id": name, "content": content})
        reply: Message = {"role": "assistant", "tool_calls": calls, "content": turn.thought}
        if number % 2:
            reply |= {"content": None, "reasoning_content": turn.thought}
        messages += [reply, *results]
        if number == 3:
            messages.append(_user(_FOLLOW_UP))
    return messages


def _anthropic(turns: list[_Turn]) -> list[Message]:
    """With signed reasoning, and a user's words in one message with tool results."""
    messages = [_user(_TASK)]
    for number, turn in enumerate(turns):
        said = [_text(turn.thought)]
        results = []
        if number == 2:
            said = [{"type": "thinking", "thinking": turn.thought, "signature": "c2lnbmVk"}]
        for position, (command, output) in enumerate(turn.results.items()):
            name = f"toolu_{number}_{position}"
            call = {"id": name, "name": "bash", "input": {"command": command}}
            said.append({"type": "tool_use", **call})
            content = [_text(output)] if output and number % 2 else output
            results.append({"type": "tool_result", "tool_use_id": name, "content": content})
        if number == 3:
            results.append(_text(_FOLLOW_UP))
        messages += [{"role": "assistant", "content": said}, _user(results)]
    return messages


def _text_commands(turns: list[_Turn]) -> list[Message]:
    messages: list[Message] = [{"role": "system", "content": _SYSTEM}, _user(_TASK)]
    for turn in turns:
        command = " && ".join(turn.results)
        output = "\n".join(turn.results.values())
        messages += [
            {"role": "assistant", "content": f"{turn.thought}\n\n```bash\n{command}\n```"},
            _user(f"<returncode>0</returncode>\n<output>\n{output}\n</output>"),
        ]
    return messages


def _user(content: object) -> Message:
    return {"role": "user", "content": content}


def _text(text: str) -> Message:
    return {"type": "text", "text": text}
