"""`soma-bench miner check`."""

from __future__ import annotations

import textwrap
from typing import Any

from attrs import asdict, evolve

from soma_bench import Context, ExitCode, Miner, Registry, Settings, UsageError
from soma_bench import options as core
from soma_bench_lab import options
from soma_bench_lab.bench import lab_context, print_json, printable
from soma_bench_lab.check import Checker
from soma_bench_lab.findings import Finding, Findings
from soma_bench_lab.imports import missing_imports
from soma_bench_lab.sources import Sources
from soma_bench_miner import TIMEOUT
from soma_bench_miner.sidecar.faults import MinerFault
from soma_bench_miner.sidecar.session import unloaded_sidecar

_TITLES = {"contract": "Contract", "competition": "Competition rules"}


def run(registry: Registry, settings: Settings) -> int:
    miner, sources = registry.miner(settings[options.FILE]), Sources(settings)
    conversations = sources.count()
    findings = Findings()
    for missing in missing_imports(miner.source):
        found = Finding(
            rule="imports",
            severity="error" if missing.fatal else "warning",
            cause=missing.cause,
            line=missing.line,
            excerpt=missing.code,
        )
        findings.add(found, missing.cause)
    checker = Checker(findings, settings[TIMEOUT], settings[core.PROTECT])
    with lab_context(registry, settings) as context:
        entry_point = _exercise(miner, context, sources, checker, findings)
    if entry_point and not checker.calls:
        raise UsageError("--from has only Responses API calls, which miners are not shown.")
    result = {
        "miner": miner.origin,
        "ok": not any(each.severity == "error" for each in findings),
        "entry_point": entry_point,
        "conversations": conversations,
        "calls": checker.calls,
        "changed": checker.changed,
        "slowest_ms": round(1000 * checker.slowest, 1),
        "findings": [asdict(each) for each in findings],
    }
    if settings[core.JSON]:
        print_json(result)
    else:
        _print(miner, result, findings)
    return ExitCode.OK if result["ok"] else ExitCode.INCOMPLETE


def _exercise(
    miner: Miner, context: Context, sources: Sources, checker: Checker, findings: Findings
) -> str | None:
    """Returns the entry point's name; None if the miner does not load."""
    with unloaded_sidecar(miner, context) as plain:
        one, other = (evolve(plain, env=plain.env | {"PYTHONHASHSEED": n}) for n in "12")
        for sidecar in (one, other):
            sidecar.warned.set()  # it is a finding here
        try:
            entry_point = one.probe()
        except MinerFault as fault:
            findings.add(Finding(rule=fault.rule, cause=fault.cause))
            return None
        for conversation in sources:
            with one.session(context.folder / "1") as a, other.session(context.folder / "2") as b:
                checker.conversation(conversation, a, b)
            if checker.hung:  # each further one would cost the whole time limit
                break
    return entry_point


def _print(miner: Miner, result: dict[str, Any], findings: Findings) -> None:
    for group, title in _TITLES.items():
        found = [each for each in findings if each.group == group]
        verdict = "nothing found" if result["calls"] else "not checked"
        print(f"{title}:" if found else f"{title}: {verdict}")
        for each in found:
            times = f" (first of {each.count})" if each.count > 1 else ""
            print(printable(f"  {each.severity} [{each.rule}] {each.place}{times}".rstrip()))
            lines = [f"The miner {each.cause}", *([f"| {each.excerpt}"] if each.excerpt else [])]
            print(textwrap.indent(printable("\n".join(lines)), "    "))
    verdict = "passed" if result["ok"] else "FAILED"
    work = "It changed {changed} of {calls} calls; the slowest took {slowest_ms:g} ms.".format(
        **result
    )
    print(f"\n{printable(miner.name)} {verdict}. {work if result['calls'] else ''}".rstrip())
