"""`run.json`: how a folder's results were made."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from attrs import Attribute, asdict, field, frozen

from soma_bench import layout
from soma_bench._errors import UsageError
from soma_bench._model import older_formats
from soma_bench._model.row_format import FORMAT_VERSION
from soma_bench._model.stopping import Decision
from soma_bench._model.tasks import AttemptKey
from soma_bench._stored.places import is_same_url, placeless
from soma_bench._stored.shards import Split
from soma_bench._stored.spared import spared_tasks
from soma_bench.fields import read_fields, structure
from soma_bench.files import Problems, dumps, read_json, write_atomically
from soma_bench.redaction import Redactor, fingerprint

_ABSENT_IF_NONE = ("endpoint_url", "files", "variables", "under_test", "placeless_sha256")
_ABSENT_IF_EMPTY = ("additions", "paths", "programs", "splits", "stop_rules")


@frozen(kw_only=True)
class MinerRecord:
    """An arm's miner."""

    name: str
    sha256: str | None = None
    placeless_sha256: str | None = None
    """For a source that names files by their full paths: its hash with theirs in their place."""
    path: str | None = None
    files: dict[str, str] | None = None
    """As in `MinerInputs`. None if they were not recorded."""
    variables: dict[str, str] | None = None


@frozen(kw_only=True)
class ArmRecord:
    """All that makes an arm the same as before."""

    backend: str
    agent: dict[str, Any] = field(factory=dict)
    """What the backend's `describe` gave."""
    miner: MinerRecord | None = None
    own_compressor: str | None = None
    """The name of a compressor inside the agent."""
    model: str | None = None
    endpoint: str | None = None
    """The endpoint's host name."""
    endpoint_url: str | None = None
    """None with no model, and in the first release."""
    host: str | None = None
    """The host behind a router that the arm is pinned to."""
    cache_marks: bool = False
    """Whether the proxy adds them where they are needed."""
    translation: str | None = None
    """The name of the translation that its calls go through."""
    context_window: int | None = None
    """The window that the agent was told, whether it was given or looked up."""
    repetitions: int = 1
    settings: dict[str, Any] = field(factory=dict)
    """The options that affect what the agent does, by name."""
    variables: dict[str, str] = field(factory=dict)
    """A hash of each value that an option passes on, by the variable's name."""
    grading: dict[str, Any] = field(factory=dict)
    """The options that affect verdicts, by name."""
    additions: dict[str, dict[str, str]] = field(factory=dict)
    """What the user added to the agent: by option, a hash of each mount, variable or key."""
    headers: dict[str, str] | None = None
    """A hash of each header that may change the provider's answers. None if not recorded."""
    under_test: dict[str, str] | None = None
    """As `Arm.under_test`. It says how to read the results, so it may change on a resume."""
    paths: dict[str, str] = field(factory=dict)
    """A hash of what lies at each path that the fields above name."""
    programs: list[str] = field(factory=list)
    """Those of them that are the agent's own code or settings, and so must not be edited."""

    def agrees(self, ours: Any, other: ArmRecord, theirs: Any) -> bool:
        """Whether two arms' values of a field are equal, but for where files and servers lie."""
        if isinstance(ours, str) and isinstance(theirs, str) and is_same_url(ours, theirs):
            return True
        # One path is one file, though it may have been written to. See `edited_programs`.
        paths = self.paths | other.paths
        return bool(ours == theirs or placeless(ours, paths) == placeless(theirs, paths))

    def edited_programs(self, other: ArmRecord) -> list[str]:
        """The `programs` that the other arm has at the same path, with another content."""
        shared = [path for path in self.programs if path in other.paths]
        return [path for path in shared if self.paths.get(path) != other.paths[path]]


@frozen(kw_only=True)
class PresetRecord:
    """A run's preset."""

    name: str
    settings: dict[str, Any] = field(factory=dict)
    """What it set, by the options' names. Those that flags gave are not among them."""


@frozen(kw_only=True)
class Start:
    """One start of a run. A resumed run has several."""

    run_id: str = ""
    at: str = ""
    """ISO 8601, in UTC."""
    soma_bench: str = ""
    python: str = ""
    system: str = ""
    attempts: int = 0
    """How many were left to run."""
    redo: list[str] = field(factory=list)
    executor: str = ""
    concurrency: int = 1


@frozen(kw_only=True)
class StopRuleRecord:
    """A stop rule that the run is under, until its arms have been run to their end without it."""

    settings: dict[str, Any] = field(factory=dict)
    """The values of the rule's options, by name."""
    seed: int | None = None
    """Of the order, if that is a random one."""
    order: list[str] = field(factory=list)
    """As in `Schedule`."""
    watched_arms: list[str] = field(factory=list)
    """As in `Schedule`. Any other arm ran as it would have without the rule."""
    decisions: dict[str, Decision] = field(factory=dict)
    """By arm."""


@frozen(kw_only=True)
class RunRecord:
    """The whole of `run.json`. With every field at its default, the folder has none."""

    format_version: int = FORMAT_VERSION
    model: str | None = None
    preset: PresetRecord | None = None
    arms: dict[str, ArmRecord] = field(factory=dict)
    source: str | None = None
    """Where the tasks come from, in words. The first release did not say."""
    task_settings: dict[str, Any] = field(factory=dict)
    """The values of the options with `Role.TASK_TEXT`, by name."""
    only_the_first: int | None = None
    """The N of `--limit`, if the folder holds only the first N tasks of their source."""
    splits: list[Split] = field(factory=list)
    """The suites that the folder holds shards of."""
    tasks: dict[str, str] = field(factory=dict)
    """A hash of each task, by its `benchmark_id`."""
    task_files: dict[str, str] = field(factory=dict)
    """A second hash, for the tasks with files or settings that the first one skips."""
    skipped_tasks: dict[str, str] = field(factory=dict)
    """Why each task was left out by `--skip-unsupported`."""
    images: dict[str, str | None] = field(factory=dict)
    """The id of each image that was used, by its name."""
    starts: list[Start] = field(factory=list)
    stop_rules: dict[str, StopRuleRecord] = field(factory=dict)
    """By the rule's name."""
    halted: str | None = None
    """Why the run last stopped before its end, if it did."""
    total_spent: dict[str, Any] | None = None
    """In the form of a row's `token_usage`. None while the run is going."""

    @property
    def decisions(self) -> dict[str, Decision]:
        """What the stop rules have decided, by arm."""
        rules = self.stop_rules.values()
        return {arm: decision for rule in rules for arm, decision in rule.decisions.items()}

    def is_spared(self, key: AttemptKey) -> bool:
        """Whether a decision has made this attempt needless. It may have run all the same."""
        task, arm, _ = key
        return task in self._spared_tasks.get(arm, ())

    def to_json(self) -> dict[str, Any]:
        """As the file has it."""
        return to_json(self)

    @functools.cached_property
    def _spared_tasks(self) -> dict[str, set[str]]:
        return spared_tasks(self.stop_rules.values(), self.arms)


def to_json(record: Any) -> dict[str, Any]:
    """Any of these records. What was never recorded is left out, since null would be a value."""

    def is_recorded(attribute: Attribute[Any], value: object) -> bool:
        if attribute.name in _ABSENT_IF_EMPTY:
            return bool(value)
        return value is not None or attribute.name not in _ABSENT_IF_NONE

    return asdict(record, filter=is_recorded)


def redacted(arms: Mapping[str, ArmRecord], redactor: Redactor) -> dict[str, ArmRecord]:
    """With each secret replaced by a mark that still tells it from another secret."""
    hashing = redactor.hashing()
    return {name: structure(hashing.value(to_json(arm)), ArmRecord) for name, arm in arms.items()}


def read_record(folder: Path) -> RunRecord | None:
    """The folder's record, of any release; None if it has none."""
    path = folder / layout.RECORD
    if not path.exists():
        return None
    stored = read_json(path)
    not_ours = UsageError(f"{path} is not a SOMA Bench run record. Use another folder.")
    if not isinstance(stored, dict) or not {"format_version", "arms", "tasks"} <= stored.keys():
        raise not_ours
    try:
        older_formats.update_record(stored, fingerprint)
    except (AttributeError, TypeError):
        raise not_ours from None
    problems = Problems()
    record = read_fields(stored, RunRecord, problems, str(path))
    problems.raise_if_any()
    return record


def write_record(folder: Path, record: RunRecord) -> None:
    """Replace the folder's record."""
    content = dumps(record.to_json(), indent=True) + b"\n"
    write_atomically(folder / layout.RECORD, content, private=True)
