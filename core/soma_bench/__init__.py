"""SOMA Bench: does this agent, with this context compressor, solve as many tasks for less?

The names here and in the modules without a leading underscore are the public API.
"""

import importlib
from typing import TYPE_CHECKING

from soma_bench._model.errors import (
    ExitCode,
    FolderConflict,
    InfrastructureError,
    MinerError,
    SomaBenchError,
    UsageError,
)
from soma_bench._model.output import log_to
from soma_bench._model.protocols import (
    Agent,
    Backend,
    Command,
    Compressor,
    CompressorSession,
    Executor,
    Grader,
    Ledger,
    NamedMiner,
    Reporter,
    Sandboxes,
    SandboxProvider,
    Sidecar,
    Source,
    Workers,
)
from soma_bench._model.registry import Registry
from soma_bench._model.results import (
    CallFigures,
    Capture,
    Compression,
    Evaluation,
    Failure,
    Result,
    Score,
    Usage,
)
from soma_bench._model.sandbox import (
    Completed,
    Execution,
    Mount,
    Sandbox,
    SandboxSpec,
    Saved,
    activated,
)
from soma_bench._model.settings import Option, Settings
from soma_bench._model.stop import Stop
from soma_bench._model.tasks import Arm, Attempt, Environment, Grading, Miner, Task
from soma_bench._model.work import Context, Ending, Job, ModelAccess, ModelRequest, Submission
from soma_bench.hookspecs import hookimpl

if TYPE_CHECKING:
    from soma_bench._run.closing import run_plan
    from soma_bench._run.execute import execute, run
    from soma_bench._run.plan import Plan
    from soma_bench._run.selection import load_tasks
    from soma_bench._run.store import locked
    from soma_bench._run.stored import Run, load_run
    from soma_bench._run.worker import Worker

__version__ = "1.0.0"

__all__ = [
    "Agent",
    "Arm",
    "Attempt",
    "Backend",
    "CallFigures",
    "Capture",
    "Command",
    "Completed",
    "Compression",
    "Compressor",
    "CompressorSession",
    "Context",
    "Ending",
    "Environment",
    "Evaluation",
    "Execution",
    "Executor",
    "ExitCode",
    "Failure",
    "FolderConflict",
    "Grader",
    "Grading",
    "InfrastructureError",
    "Job",
    "Ledger",
    "Miner",
    "MinerError",
    "ModelAccess",
    "ModelRequest",
    "Mount",
    "NamedMiner",
    "Option",
    "Plan",
    "Registry",
    "Reporter",
    "Result",
    "Run",
    "Sandbox",
    "SandboxProvider",
    "SandboxSpec",
    "Sandboxes",
    "Saved",
    "Score",
    "Settings",
    "Sidecar",
    "SomaBenchError",
    "Source",
    "Stop",
    "Submission",
    "Task",
    "Usage",
    "UsageError",
    "Worker",
    "Workers",
    "activated",
    "execute",
    "hookimpl",
    "load_run",
    "load_tasks",
    "locked",
    "log_to",
    "run",
    "run_plan",
]

# The runner is imported on first use, so that registering a plugin stays quick.
_RUNNER_MODULES = {
    "Plan": "plan",
    "Run": "stored",
    "Worker": "worker",
    "execute": "execute",
    "load_run": "stored",
    "locked": "store",
    "load_tasks": "selection",
    "run": "execute",
    "run_plan": "closing",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _RUNNER_MODULES:
            raise AttributeError(f"module 'soma_bench' has no attribute {name!r}")
        return getattr(importlib.import_module(f"soma_bench._run.{_RUNNER_MODULES[name]}"), name)
