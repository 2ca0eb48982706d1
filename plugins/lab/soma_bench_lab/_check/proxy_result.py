"""What `miner check` says of a forwarding proxy."""

from __future__ import annotations

from attrs import frozen

from soma_bench import Context, ForwardingSidecar, Miner
from soma_bench_lab._check.findings import Finding
from soma_bench_lab._check.proxy import ProxyChecker
from soma_bench_lab._forwarded.session import NOTE, ProxySession
from soma_bench_lab._sources.reading import Sources


@frozen(kw_only=True)
class ProxyResult:
    """What `--json` prints."""

    miner: str
    ok: bool
    provider: str = "scripted"
    conversations: int
    calls: int
    changed: int
    changed_tools_or_system: int
    provider_calls: int
    slowest_ms: float
    findings: list[Finding]

    def as_text(self) -> str:
        """The findings, and what it did."""
        lines = ["Contract: nothing found"]
        if self.findings:
            lines = ["Contract:", *(each.described("proxy") for each in self.findings)]
        verdict = "passed" if self.ok else "FAILED"
        lines += [
            "Competition rules: not checked, since a proxy cannot be entered",
            "",
            f"{self.miner} {verdict}. It changed {self.changed} of {self.calls} calls; the slowest "
            f"took {self.slowest_ms:g} ms.",
            f"{self.provider_calls} calls reached the provider, and "
            f"{self.changed_tools_or_system} had other tools or another system prompt.",
            NOTE,
        ]
        return "\n".join(lines)


def check_proxy(
    miner: Miner, sidecar: ForwardingSidecar, sources: Sources, context: Context
) -> ProxyResult:
    """Start it afresh for each conversation, as a run does for each attempt."""
    checker = ProxyChecker()
    conversations = sources.count()
    for conversation in sources:
        with ProxySession.open(sidecar, context.folder, context) as session:
            checker.check(conversation, session)
        if checker.has_hung:  # each further one would cost the whole time limit
            break
    return ProxyResult(
        miner=miner.name,
        ok=not any(each.severity == "error" for each in checker.findings),
        conversations=conversations,
        calls=checker.calls,
        changed=checker.changed,
        changed_tools_or_system=checker.changed_preambles,
        provider_calls=checker.provider_calls,
        slowest_ms=round(1000 * checker.slowest, 1),
        findings=list(checker.findings),
    )
