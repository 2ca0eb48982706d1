"""Reading the patches to grade: a predictions file in any of its forms, or an earlier run."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from attrs import field, frozen

from soma_bench import Arm, UsageError
from soma_bench.files import Problems, Record, read_records

_UNNAMED = "predictions"
_PATCH_KEYS = ("model_patch", "patch")


@frozen
class Prediction:
    task_id: str
    arm: Arm
    repetition: int
    patch: bytes | None = field(repr=False)
    """None if an earlier run captured none, which is not the same as an empty patch."""


def read_predictions(path: Path) -> list[Prediction]:
    """Each model is an arm, and its further patches for one task are repetitions."""
    if not path.exists():
        raise UsageError(
            f"There is no {path}. --predictions takes a predictions file, a run's folder or `gold`."
        )
    if path.is_dir():
        return _of_run(path)
    problems, found = Problems(), []
    seen: Counter[tuple[str, str]] = Counter()
    for record in read_records(path, problems):
        if "runtime_backend" in record.data and "metadata" in record.data:
            return _of_run(path)
        for entry in _entries(record):
            try:
                task_id, model, patch = _fields(entry.data)
            except ValueError as error:
                problems.add(entry.where, str(error))
                continue
            seen[task_id, model] += 1
            found.append(Prediction(task_id, Arm(model, model), seen[task_id, model], patch))
    problems.raise_if_any()
    if not found:
        raise UsageError(f"{path} holds no predictions.")
    return found


def _entries(record: Record) -> Iterator[Record]:
    """The record itself or, if it maps instance ids to predictions, each of those."""
    if record.data.keys() & {"instance_id", "model_name_or_path", *_PATCH_KEYS}:
        yield record
        return
    for key, value in record.data.items():
        data = value if isinstance(value, dict) else {"model_patch": value}
        yield Record(f"{record.where}, {key!r}", {"instance_id": key, **data})


def _fields(data: dict[str, Any]) -> tuple[str, str, bytes]:
    task_id, model = data.get("instance_id"), data.get("model_name_or_path") or _UNNAMED
    if type(task_id) not in (str, int) or not str(task_id).strip():
        raise ValueError("instance_id is missing, or is not text")
    if not isinstance(model, str):
        raise ValueError("model_name_or_path must be text")
    key = next((key for key in _PATCH_KEYS if key in data), None)
    if key is None:
        raise ValueError('model_patch is missing; give "" or null for no change')
    if not isinstance(data[key], str | None):
        raise ValueError(f"{key} must be text, not {type(data[key]).__name__}")
    try:
        patch = (data[key] or "").encode(errors="surrogateescape")
    except UnicodeError:
        raise ValueError(f"{key} holds half of a surrogate pair") from None
    return str(task_id).strip(), model, patch if patch.strip() else b""


def _of_run(path: Path) -> list[Prediction]:
    from soma_bench import load_run

    problems, found = Problems(), []
    for result in load_run(path).iter_results():
        capture = result.capture
        try:
            patch = result.patch()
        except OSError as error:
            problems.add(error.filename, f"cannot be read: {error.strerror}")
            continue
        if patch and capture.has_changes and capture.patch_path:
            stored = Path(capture.patch_path).read_bytes()
            if capture.sha256 not in (None, hashlib.sha256(stored).hexdigest()):
                problems.add(capture.patch_path, "is no longer the patch that the run captured")
        arm = Arm(result.arm, result.runtime_backend)
        found.append(Prediction(result.benchmark_id, arm, result.repetition, patch))
    problems.raise_if_any()
    return found
