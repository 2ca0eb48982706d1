"""Numbers and names as the scorecard and the report spell them. None is spelt `UNKNOWN`."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from soma_bench import ModelUsage, ServiceUsage, miner_model, terminal
from soma_bench_compare._records import Estimate

UNKNOWN = "unknown"


def one_line(text: str) -> str:
    """A user's text, made unable to steer a terminal or to break a table's row."""
    return terminal.printable(" ".join(text.splitlines()))


def count(number: int, noun: str) -> str:
    """As in `1 task` and `1,200 tasks`."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def whole(number: float | None) -> str:
    """As in `1,200`."""
    return UNKNOWN if number is None else f"{number:,.0f}"


def percent(share: float | None) -> str:
    """As in `12.5%`."""
    return UNKNOWN if share is None else f"{share:.1%}"


def dollars(amount: float | None) -> str:
    """With more decimals for less than a dollar."""
    if amount is None:
        return UNKNOWN
    if amount >= 1 or amount == 0:
        return f"${amount:,.2f}"
    return f"${amount:.4f}"


def service_usage(usage: ServiceUsage) -> str:
    """As in `$0.0042 (20 calls, 100,000 input tokens)`."""
    calls = count(usage.calls, "call")
    if isinstance(usage, ModelUsage):
        used = usage.as_usage()
        cost = terminal.cost(used) if used.cost is None else dollars(used.cost)
        return f"{cost} ({calls}, tokens: {terminal.tokens(used)})"
    return f"{dollars(usage.cost)} ({calls}, {count(usage.input_tokens or 0, 'input token')})"


def service_name(service: str) -> str:
    """As a label has it. "model" alone would be taken for the agent's."""
    return "the miner's model" if service == miner_model.NAME else service


def seconds(amount: float | None) -> str:
    """In the unit that suits it."""
    return UNKNOWN if amount is None else terminal.duration(amount)


def host_shares(hosts: Mapping[str, float]) -> str:
    """As in `First 80%, Second 20%`."""
    return ", ".join(f"{host} {share:.0%}" for host, share in hosts.items())


def signed(number: float, digits: int) -> str:
    """As in `+1.5`, and never `-0.0`."""
    return f"{number:+z.{digits}f}"


def interval(estimate: Estimate | None, spell: Callable[[float], str], unit: str = "") -> str:
    """The value, with its interval in brackets."""
    if estimate is None:
        return UNKNOWN
    if estimate.low is None or estimate.high is None:
        return f"{spell(estimate.value)}{unit} (too few tasks for an interval)"
    return f"{spell(estimate.value)}{unit} ({spell(estimate.low)} to {spell(estimate.high)})"


def points(difference: Estimate | None) -> str:
    """A difference of rates, as in `+2.0 points (-1.0 to +5.0)`."""
    return interval(difference, lambda value: signed(value * 100, 1), " points")


def change(ratio: Estimate | None) -> str:
    """A ratio as a change, as in `-20.0% (-25.0% to -15.0%)`."""
    return interval(ratio, lambda value: signed((value - 1) * 100, 1) + "%")


def decimal(estimate: Estimate | None) -> str:
    """A ratio or a score, as in `0.800 (0.750 to 0.850)`."""
    return interval(estimate, "{:.3f}".format)


def soma_score(estimate: Estimate) -> str:
    """As in `0.1364 (-0.0200 to 0.2500)`."""
    return interval(estimate, "{:z.4f}".format)


def score_difference(difference: Estimate | None) -> str:
    """As in `+0.020 (-0.010 to +0.050)`."""
    return interval(difference, lambda value: signed(value, 3))
