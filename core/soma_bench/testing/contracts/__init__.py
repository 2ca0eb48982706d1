"""Test suites that hold a plugin to its protocol. Subclass one, as `Test...`, and set `name`."""

import pytest

_SUITES = (
    "backend",
    "component",
    "compressor",
    "executor",
    "forwarder",
    "grader",
    "reporter",
    "row_format",
    "sandbox",
    "source",
    "stop_rule",
    "translation",
)
# Before they are imported, so that a failed assert shows its values.
pytest.register_assert_rewrite(*(f"{__name__}._{suite}" for suite in _SUITES))

from soma_bench.testing.contracts._backend import BackendContract  # noqa: E402
from soma_bench.testing.contracts._component import ComponentContract  # noqa: E402
from soma_bench.testing.contracts._compressor import CompressorContract  # noqa: E402
from soma_bench.testing.contracts._executor import ExecutorContract  # noqa: E402
from soma_bench.testing.contracts._forwarder import ForwarderContract  # noqa: E402
from soma_bench.testing.contracts._grader import GraderContract  # noqa: E402
from soma_bench.testing.contracts._reporter import ReporterContract  # noqa: E402
from soma_bench.testing.contracts._row_format import RowFormatContract  # noqa: E402
from soma_bench.testing.contracts._sandbox import SandboxContract  # noqa: E402
from soma_bench.testing.contracts._source import SourceContract  # noqa: E402
from soma_bench.testing.contracts._stop_rule import StopRuleContract  # noqa: E402
from soma_bench.testing.contracts._translation import TranslationContract  # noqa: E402

__all__ = [
    "BackendContract",
    "ComponentContract",
    "CompressorContract",
    "ExecutorContract",
    "ForwarderContract",
    "GraderContract",
    "ReporterContract",
    "RowFormatContract",
    "SandboxContract",
    "SourceContract",
    "StopRuleContract",
    "TranslationContract",
]
