"""Numbers as the scorecard and the report spell them."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from soma_bench_compare._records import Estimate

UNKNOWN = "unknown"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def whole(number: float | None) -> str:
    return UNKNOWN if number is None else f"{number:,.0f}"


def percent(share: float | None) -> str:
    return UNKNOWN if share is None else f"{share:.1%}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return UNKNOWN
    return f"${amount:,.2f}" if amount >= 1 or amount == 0 else f"${amount:.4f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def host_shares(hosts: Mapping[str, float]) -> str:
    return ", ".join(f"{host} {share:.0%}" for host, share in hosts.items())


def signed(number: float, digits: int) -> str:
    return f"{round(number, digits) + 0.0:+.{digits}f}"  # adding 0.0 turns -0.0 into 0.0


def interval(estimate: Estimate | None, spell: Callable[[float], str], unit: str = "") -> str:
    if estimate is None:
        return UNKNOWN
    if estimate.low is None or estimate.high is None:
        return f"{spell(estimate.value)}{unit} (too few tasks for an interval)"
    return f"{spell(estimate.value)}{unit} ({spell(estimate.low)} to {spell(estimate.high)})"


def points(difference: Estimate | None) -> str:
    return interval(difference, lambda value: signed(value * 100, 1), " points")


def change(ratio: Estimate | None) -> str:
    return interval(ratio, lambda value: signed((value - 1) * 100, 1) + "%")


def times(ratio: Estimate | None) -> str:
    return interval(ratio, "{:.3f}".format)
