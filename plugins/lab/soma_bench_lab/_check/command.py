"""`soma-bench miner check`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from attrs import asdict, evolve, frozen

from soma_bench import (
    Context,
    ExitCode,
    ForwardingSidecar,
    Miner,
    NamesMiners,
    Registry,
    ServiceUsage,
    Settings,
    jev,
    miner_model,
    terminal,
)
from soma_bench import options as core
from soma_bench.terminal import printable
from soma_bench_lab import _options, _views
from soma_bench_lab._check import contract, network, scripted_jev, scripted_model
from soma_bench_lab._check.checker import Checker
from soma_bench_lab._check.findings import Finding
from soma_bench_lab._check.proxy_result import ProxyResult, check_proxy
from soma_bench_lab._context import lab_context, some_miners
from soma_bench_lab._sources.reading import Sources
from soma_bench_miner import TIMEOUT, EntryPoint, MinerFault, open_for_checking

_TITLES = {"contract": "Contract", "competition": "Competition rules"}


@frozen(kw_only=True)
class _Result:
    """What `--json` prints."""

    miner: str
    ok: bool
    entry_point: str | None
    conversations: int
    calls: int
    changed: int
    slowest_ms: float
    services: Literal["scripted", "off"] | None
    """None if the miner declares none."""
    service_usage: dict[str, ServiceUsage]
    findings: list[Finding]


def check(registry: Registry, settings: Settings) -> int:
    """Run each miner on the conversations, and print what it did wrong."""
    miners = some_miners(registry, filter(None, [settings[_options.CHECKED]]), settings)
    results, texts = zip(*(_check_any(each, registry, settings) for each in miners), strict=True)
    is_ok = all(each.ok for each in results)
    if not settings[core.JSON]:
        parts = [*_without_repeats(miners, results, texts), *_tally(miners, results)]
        print(printable("\n\n".join(parts)))
    elif len(results) == 1 and not miners[0].constants:
        terminal.print_json(asdict(results[0]))
    else:  # variants share a file, so only their names tell them apart
        pairs = zip(miners, results, strict=True)
        named = [{"name": miner.name, **asdict(result)} for miner, result in pairs]
        terminal.print_json(named[0] if len(named) == 1 else {"ok": is_ok, "miners": named})
    return ExitCode.OK if is_ok else ExitCode.INCOMPLETE


def _without_repeats(
    miners: Sequence[Miner], results: Sequence[_Result | ProxyResult], texts: Sequence[str]
) -> Iterator[str]:
    """Variants that have the same findings share one report, with a line for each."""
    reports: dict[object, list[str]] = {}
    for miner, result, text in zip(miners, results, texts, strict=True):
        if isinstance(result, ProxyResult):
            reports[miner.name] = [text]
            continue
        kinds = frozenset((each.rule, each.severity, each.cause) for each in result.findings)
        if kinds in reports:
            reports[kinds].append(_verdict(miner, result))
        else:
            reports[kinds] = [text]
    return ("\n".join(lines) for lines in reports.values())


def _tally(miners: Sequence[Miner], results: Sequence[_Result | ProxyResult]) -> Iterator[str]:
    """A last line for several miners, since an early failure scrolls out of sight."""
    failed = [miner.name for miner, each in zip(miners, results, strict=True) if not each.ok]
    if len(miners) > 1 and failed:
        yield f"{len(failed)} of {len(miners)} FAILED: {terminal.some(failed, 12)}."
    elif len(miners) > 1:
        yield f"All {len(miners)} passed."


def _check_any(
    miner: Miner, registry: Registry, settings: Settings
) -> tuple[_Result | ProxyResult, str]:
    """The result, and the same in words."""
    compressor = registry.compressor_of(miner, settings)
    if isinstance(compressor, NamesMiners):  # its miners may be servers, and not files
        with lab_context(registry, settings) as context, compressor.open(miner, context) as sidecar:
            if isinstance(sidecar, ForwardingSidecar):
                of_proxy = check_proxy(miner, sidecar, Sources(settings, every_arm=True), context)
                return of_proxy, of_proxy.as_text()
    result = _check_miner(miner, registry, settings)
    return result, _as_text(miner, result)


def _check_miner(miner: Miner, registry: Registry, settings: Settings) -> _Result:
    sources = Sources(settings, every_arm=True)
    conversations = sources.count()
    checker = Checker(
        settings[TIMEOUT],
        settings[core.PROTECT],
        settings[core.MINER_VIEW],
        offers_services=settings[core.SERVICES],
    )
    for finding in contract.form(miner, registry.compressor_of(miner, settings).name):
        checker.findings.add(finding)
    with lab_context(registry, settings) as context:
        entry_point = _exercise(miner, context, sources, checker)
    services: Literal["scripted", "off"] | None = None
    if entry_point and entry_point.asks_for_services:
        services = "scripted" if settings[core.SERVICES] else "off"
    findings = list(checker.findings)
    if _uses_model(findings):  # it cannot compete as it ran here, so those rules do not bind it
        findings = [
            evolve(each, severity="warning") if each.group == "competition" else each
            for each in findings
        ]
    return _Result(
        miner=miner.origin,
        ok=not any(each.severity == "error" for each in findings),
        entry_point=entry_point.name if entry_point and entry_point.name else None,
        conversations=conversations,
        calls=checker.calls,
        changed=checker.changed.total(),
        slowest_ms=round(1000 * checker.slowest, 1),
        services=services,
        service_usage=checker.services.by_service,
        findings=findings,
    )


def _exercise(
    miner: Miner, context: Context, sources: Sources, checker: Checker
) -> EntryPoint | None:
    """Returns None if the miner does not load."""
    # Under two seeds, a miner that depends on the order of a set gives two answers.
    with open_for_checking(miner, context, hash_seeds=(1, 2)) as (one, other):
        try:
            entry_point = one.probe()
        except MinerFault as fault:
            checker.findings.add(contract.of_fault(fault))
            return None
        for conversation in sources:
            with (
                one.session(context.folder / "1") as session,
                other.session(context.folder / "2") as twin,
            ):
                checker.check(conversation, session, twin)
            if checker.has_hung:  # each further one would cost the whole time limit
                break
        is_refused = not checker.has_hung and _views.needs_chat_view(
            one, checker.changed, context.settings
        )
    changed = {} if checker.has_failed else checker.changed  # a fault cuts a conversation short
    for finding in network.idle_on_anthropic(changed, is_refused=is_refused):
        checker.findings.add(finding)
    # The samples may be too short for it to have made such a call.
    if miner_model.NAME in one.service_use.needed and not _uses_model(checker.findings):
        checker.findings.add(network.model_use())
    return entry_point


def _uses_model(findings: Iterable[Finding]) -> bool:
    return any(each.rule == network.MODEL_RULE for each in findings)


def _verdict(miner: Miner, result: _Result) -> str:
    text = f"{miner.name} passed." if result.ok else f"{miner.name} FAILED."
    if result.calls:
        text += (
            f" It changed {result.changed} of {result.calls} calls;"
            f" the slowest took {result.slowest_ms:g} ms."
        )
    return text


def _as_text(miner: Miner, result: _Result) -> str:
    lines = []
    for group, title in _TITLES.items():
        found = [each for each in result.findings if each.group == group]
        if found:
            lines += [f"{title}:", *map(Finding.described, found)]
        elif result.calls:
            lines.append(f"{title}: nothing found")
        else:
            lines.append(f"{title}: not checked")
    closing = _verdict(miner, result)
    if result.services == "scripted":
        calls = {name: used.calls for name, used in result.service_usage.items()}
        uses_model = _uses_model(result.findings)
        if jev.NAME in calls or not uses_model:
            closing += f"\nIt got {calls.get(jev.NAME, 0)} answers from Jev. {scripted_jev.NOTE}"
        if uses_model:
            answers = calls.get(miner_model.NAME, 0)
            closing += f"\nIt got {answers} answers from its model. {scripted_model.NOTE}"
    elif result.services == "off":
        closing += "\nIt declares `services`, and was offered none."
    return "\n".join([*lines, "", closing])
