"""SWE-Explore's metrics, computed on ranges so that a region's size costs nothing."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from soma_bench_explore._regions import Region, Truth

Lines = dict[str, list[range]]
"""By the file's path."""

_MAIN_FILE_WEIGHT = 3
_OTHER_FILE_WEIGHT = 2


def scores(
    predicted: Sequence[Region], truth: Truth, lengths: Mapping[str, int]
) -> dict[str, float]:
    """Every metric, by its name in SWE-Explore. `lengths` has each file's number of lines."""
    named = _merged(predicted, lengths)
    core = _merged(truth.core, lengths)
    shared = sum(_covered(named, path, lines) for path in core for lines in core[path])
    precision = _share(shared, _size(named))
    recall = _share(shared, _size(core))
    files = {region.path for region in predicted}
    return {
        "precision": precision,
        "recall": recall,
        "f1_score": _share(2 * precision * recall, precision + recall),
        "hit_file_rate": _share(len(files & truth.core_files), len(truth.core_files)),
        "noise_file_rate": _share(len(files - truth.core_files - truth.optional_files), len(files)),
        "weighted_core_coverage": _weighted_coverage(named, truth, lengths),
    }


def _weighted_coverage(named: Lines, truth: Truth, lengths: Mapping[str, int]) -> float:
    """The mean share of a core region that was named."""
    covered = []
    weights = []
    for region in truth.core:
        if lines := region.lines(lengths):
            weight = _MAIN_FILE_WEIGHT if region.path in truth.main_files else _OTHER_FILE_WEIGHT
            covered.append(weight * _covered(named, region.path, lines) / len(lines))
            weights.append(weight)
    return _share(sum(covered), sum(weights))


def _merged(regions: Iterable[Region], lengths: Mapping[str, int]) -> Lines:
    """Each file's lines as ranges that do not overlap."""
    merged: Lines = {}
    for region in sorted(regions, key=lambda each: each.lines(lengths).start):
        lines = region.lines(lengths)
        if not lines:
            continue
        ranges = merged.setdefault(region.path, [])
        if ranges and lines.start <= ranges[-1].stop:
            ranges[-1] = range(ranges[-1].start, max(ranges[-1].stop, lines.stop))
        else:
            ranges.append(lines)
    return merged


def _covered(named: Lines, path: str, lines: range) -> int:
    return sum(
        len(range(max(each.start, lines.start), min(each.stop, lines.stop)))
        for each in named.get(path, ())
    )


def _size(lines: Lines) -> int:
    return sum(len(each) for ranges in lines.values() for each in ranges)


def _share(part: float, whole: float) -> float:
    return part / whole if whole else 0.0
