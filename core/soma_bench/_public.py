"""The names that `soma_bench` offers, which it loads from here when one is first used."""

import importlib
from typing import TYPE_CHECKING

from soma_bench._catalog import Catalog
from soma_bench._errors import (
    ExitCode,
    FolderConflict,
    InfrastructureError,
    MinerError,
    SomaBenchError,
    UnmetConditions,
    UsageError,
)
from soma_bench._model.additions import Additions, HookRuns
from soma_bench._model.capabilities import (
    ChecksServices,
    Conclusion,
    DescribesMiners,
    HasOwnCompressor,
    JudgesRuns,
    MayNeedNetwork,
    MinerInputs,
    NamesMiners,
    OwnCompressor,
    PreviewsRuns,
    ReadsProjects,
    RunsHooks,
    SetsConstants,
    SpeaksOneApi,
    asks_for_services,
    can_lock_down,
    is_local,
    service_use_of,
    speaks_only,
)
from soma_bench._model.commands import Command, Kind, NamedMiner, Preset
from soma_bench._model.event_log import EventLog
from soma_bench._model.findings import (
    Capture,
    Compression,
    Evaluation,
    Failure,
    Forwarding,
    Phase,
    Score,
    TestGroup,
)
from soma_bench._model.forwarding import Forwarder, ForwardingSidecar, MeterAccess
from soma_bench._model.health import wait_until_healthy
from soma_bench._model.miner_services import MinerServices, ServiceAnswer, ServiceCall, ServiceUse
from soma_bench._model.option import Option, Role
from soma_bench._model.output import Clipped, LineSplitter, Sink, log_to
from soma_bench._model.protocols import (
    Agent,
    Backend,
    Component,
    Compressor,
    CompressorSession,
    Executor,
    Grader,
    Ledger,
    Reporter,
    RowFormat,
    Sandboxes,
    SandboxProvider,
    Sidecar,
    Source,
    Workers,
)
from soma_bench._model.results import Result
from soma_bench._model.sandbox import (
    Completed,
    Execution,
    Mount,
    Sandbox,
    SandboxSpec,
    Saved,
    activated,
)
from soma_bench._model.services import (
    KEEP_ALIVE,
    ROOT,
    ContainerSettings,
    Copy,
    HealthCheck,
    Recipe,
    Service,
    does_nothing,
)
from soma_bench._model.settings import Settings
from soma_bench._model.sparing import sparing_servers
from soma_bench._model.stop import Stop
from soma_bench._model.stopping import Decision, Halt, Schedule, StopRule, Watcher
from soma_bench._model.tasks import (
    GOLD_ARM,
    NOOP_ARM,
    Arm,
    Attempt,
    AttemptKey,
    Environment,
    GoldSetup,
    Grading,
    Miner,
    Network,
    Task,
)
from soma_bench._model.translations import Translated, Translation, Translator
from soma_bench._model.usage import (
    CallFigures,
    ModelUsage,
    ServiceUsage,
    StepCounts,
    Usage,
    add_services,
)
from soma_bench._model.work import (
    Context,
    Ending,
    Job,
    Message,
    ModelAccess,
    ModelRequest,
    Submission,
    Wire,
)
from soma_bench._registry import Registry
from soma_bench._version import __version__
from soma_bench.hookspecs import hookimpl

if TYPE_CHECKING:
    from soma_bench._run.dry_run import dry_run
    from soma_bench._run.execute import execute, run, run_plan
    from soma_bench._run.folder_choice import FolderChoice, choose_folder
    from soma_bench._run.folder_lock import locked
    from soma_bench._run.plan import Plan, PlanDescription
    from soma_bench._run.selection import load_tasks
    from soma_bench._run.worker import Worker
    from soma_bench._stored.arm_changes import arm_differences
    from soma_bench._stored.attempts_table import attempts_table
    from soma_bench._stored.guessed_costs import without_guessed_cost
    from soma_bench._stored.record import (
        ArmRecord,
        MinerRecord,
        PresetRecord,
        RunRecord,
        Start,
        StopRuleRecord,
    )
    from soma_bench._stored.run import Run, load_run
    from soma_bench._stored.shards import Split

__all__ = [
    "GOLD_ARM",
    "KEEP_ALIVE",
    "NOOP_ARM",
    "ROOT",
    "Additions",
    "Agent",
    "Arm",
    "ArmRecord",
    "Attempt",
    "AttemptKey",
    "Backend",
    "CallFigures",
    "Capture",
    "Catalog",
    "ChecksServices",
    "Clipped",
    "Command",
    "Completed",
    "Component",
    "Compression",
    "Compressor",
    "CompressorSession",
    "Conclusion",
    "ContainerSettings",
    "Context",
    "Copy",
    "Decision",
    "DescribesMiners",
    "Ending",
    "Environment",
    "Evaluation",
    "EventLog",
    "Execution",
    "Executor",
    "ExitCode",
    "Failure",
    "FolderChoice",
    "FolderConflict",
    "Forwarder",
    "Forwarding",
    "ForwardingSidecar",
    "GoldSetup",
    "Grader",
    "Grading",
    "Halt",
    "HasOwnCompressor",
    "HealthCheck",
    "HookRuns",
    "InfrastructureError",
    "Job",
    "JudgesRuns",
    "Kind",
    "Ledger",
    "LineSplitter",
    "MayNeedNetwork",
    "Message",
    "MeterAccess",
    "Miner",
    "MinerError",
    "MinerInputs",
    "MinerRecord",
    "MinerServices",
    "ModelAccess",
    "ModelRequest",
    "ModelUsage",
    "Mount",
    "NamedMiner",
    "NamesMiners",
    "Network",
    "Option",
    "OwnCompressor",
    "Phase",
    "Plan",
    "PlanDescription",
    "Preset",
    "PresetRecord",
    "PreviewsRuns",
    "ReadsProjects",
    "Recipe",
    "Registry",
    "Reporter",
    "Result",
    "Role",
    "RowFormat",
    "Run",
    "RunRecord",
    "RunsHooks",
    "Sandbox",
    "SandboxProvider",
    "SandboxSpec",
    "Sandboxes",
    "Saved",
    "Schedule",
    "Score",
    "Service",
    "ServiceAnswer",
    "ServiceCall",
    "ServiceUsage",
    "ServiceUse",
    "SetsConstants",
    "Settings",
    "Sidecar",
    "Sink",
    "SomaBenchError",
    "Source",
    "SpeaksOneApi",
    "Split",
    "Start",
    "StepCounts",
    "Stop",
    "StopRule",
    "StopRuleRecord",
    "Submission",
    "Task",
    "TestGroup",
    "Translated",
    "Translation",
    "Translator",
    "UnmetConditions",
    "Usage",
    "UsageError",
    "Watcher",
    "Wire",
    "Worker",
    "Workers",
    "__version__",
    "activated",
    "add_services",
    "arm_differences",
    "asks_for_services",
    "attempts_table",
    "can_lock_down",
    "choose_folder",
    "does_nothing",
    "dry_run",
    "execute",
    "hookimpl",
    "is_local",
    "load_run",
    "load_tasks",
    "locked",
    "log_to",
    "run",
    "run_plan",
    "service_use_of",
    "sparing_servers",
    "speaks_only",
    "wait_until_healthy",
    "without_guessed_cost",
]

# The runner is slow to load, and registering a plugin must stay quick.
_LOADED_ON_USE = {
    "dry_run": "_run.dry_run",
    "execute": "_run.execute",
    "run": "_run.execute",
    "run_plan": "_run.execute",
    "FolderChoice": "_run.folder_choice",
    "choose_folder": "_run.folder_choice",
    "locked": "_run.folder_lock",
    "Plan": "_run.plan",
    "PlanDescription": "_run.plan",
    "load_tasks": "_run.selection",
    "Worker": "_run.worker",
    "attempts_table": "_stored.attempts_table",
    "arm_differences": "_stored.arm_changes",
    "without_guessed_cost": "_stored.guessed_costs",
    "ArmRecord": "_stored.record",
    "MinerRecord": "_stored.record",
    "PresetRecord": "_stored.record",
    "RunRecord": "_stored.record",
    "Start": "_stored.record",
    "StopRuleRecord": "_stored.record",
    "Run": "_stored.run",
    "load_run": "_stored.run",
    "Split": "_stored.shards",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _LOADED_ON_USE:
            raise AttributeError(f"module 'soma_bench' has no attribute {name!r}")
        return getattr(importlib.import_module(f"soma_bench.{_LOADED_ON_USE[name]}"), name)
