"""The made-up work that each sample conversation does: a bug is found, fixed and tested."""

from __future__ import annotations

import base64
import json

from attrs import frozen

SYSTEM = "You are a coding agent in /repo. Use the tools, and run the tests before you finish."
TASK = "Invoices with a discount are one cent short. Find the cause in ledger/ and fix it."
FOLLOW_UP = (
    "Two more things before you go on. Keep every public signature as it is, since other services "
    "import this package and we cannot release them together. And do not edit the tests: they "
    "come from the finance team's worked examples, so if one fails, the code is what is wrong."
)
_NOUNS = ("discount", "tax", "fee", "refund", "credit", "rebate", "deposit", "tip", "duty", "levy")
_VERBS = ("apply", "split", "merge", "round", "check", "post")
_BUG = ("apply", "discount")


@frozen
class Turn:
    """What the agent says in one reply, and what its commands print."""

    thought: str
    results: dict[str, str]
    """By command. Several are parallel calls."""


def all_turns() -> list[Turn]:
    """In order. Some output is long, and some repeats."""
    old = _source("invoice")
    new = _source("invoice", "ROUND_HALF_EVEN")
    modules = ("account", "journal", "payment", "report", "customer", "export")
    files = "\n".join(f"ledger/{name}.py" for name in ("invoice", *modules))
    install = "\n".join(f"Requirement already satisfied: ledger-{n} in /opt/env" for n in _NOUNS)
    sample = "Café Größe 請求書 €19,99 🧾\n" * 3
    show = "cat -n ledger/invoice.py"
    test = "pytest -v"
    return [
        Turn("First the layout.", {"ls ledger/*": files, "git status --short": ""}),
        Turn("Install it.", {"pip install -e .": f"{install}\n10%\r60%\r100%\nInstalled ledger"}),
        Turn("See it fail.", {test: _tests(failing=True)}),
        Turn("Read the module.", {show: _listing(old)}),
        Turn("A sample invoice.", {"cat sample.txt": sample, _script(): _traceback()}),
        Turn("Is it flaky?", {test: _tests(failing=True)}),
        Turn("The rates.", {"cat rates.json": json.dumps({n: list(range(90)) for n in _NOUNS})}),
        *(
            Turn(f"Does {name} round too?", {f"cat -n ledger/{name}.py": _listing(_source(name))})
            for name in modules
        ),
        Turn("Round half to even.", {"sed -i 9s/DOWN/HALF_EVEN/ ledger/invoice.py": ""}),
        Turn("Check the edit.", {f"{show} | head -40": _listing(new, last=40)}),
        Turn("Run the tests again.", {test: _tests(failing=False)}),
    ]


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


def _script() -> str:
    """A long command, which a miner may want to shorten."""
    lines = [
        "cat > try.py <<'EOF'",
        "from ledger import invoice",
        "bill = invoice.load('sample.txt')",
    ]
    for verb in _VERBS[:3]:
        lines += [f"print('{verb} {n}:', invoice.{verb}_{n}(bill, '0.15'))" for n in _NOUNS]
    return "\n".join([*lines, "EOF", "python try.py"])


def _traceback() -> str:
    lines = ["Traceback (most recent call last):"]
    for number, noun in enumerate(_NOUNS * 2):
        lines += [
            f'  File "/repo/ledger/parsing.py", line {12 + 7 * number}, in read_{noun}',
            f"    {noun} = read_field(row, column={number}, name='{noun}')",
        ]
    return "\n".join([*lines, "ValueError: could not convert string to an amount: '19,99'"])


def sealed(name: str) -> str:
    """Stands for a provider's signature or encrypted reasoning, and is as long."""
    return base64.b64encode(f"sealed {name} ".encode() * 40).decode()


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
