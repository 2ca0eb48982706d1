"""The suite for row formats."""

from __future__ import annotations

import copy
import pickle
from collections.abc import Mapping
from typing import Any

import pytest

from soma_bench import Registry, RowFormat, Settings, UsageError
from soma_bench.files import Record
from soma_bench.testing._running import settings_for
from soma_bench.testing.contracts._component import ComponentContract, assert_plain_json

_WHERE = "rows.jsonl:7"


class RowFormatContract(ComponentContract):
    """Give it two fixtures, each a dictionary: `row`, and `faulty_row` with a mistake in it."""

    kind = "row format"

    @pytest.fixture
    def settings(self, flags: Mapping[str, Any]) -> Settings:
        """The settings that rows are read with."""
        return settings_for(flags)

    def test_it_is_the_surest_format_of_its_own_rows(
        self, component: RowFormat, registry: Registry, row: dict[str, Any], settings: Settings
    ) -> None:
        record = Record(_WHERE, row)
        others = [each for each in registry.row_formats if each is not component]
        rival = max((each.confidence(record, settings) for each in others), default=0)
        assert rival < component.confidence(record, settings) <= 3

    def test_a_row_always_gives_the_same_task_and_is_left_alone(
        self, component: RowFormat, row: dict[str, Any], settings: Settings
    ) -> None:
        record = Record(_WHERE, copy.deepcopy(row))
        task = component.task(record, settings, None)
        assert record.data == row
        assert pickle.loads(pickle.dumps(task)) == component.task(record, settings, None)
        assert_plain_json(task.grading.data)

    def test_a_mistake_in_a_row_is_a_usage_error_that_says_where(
        self, component: RowFormat, faulty_row: dict[str, Any], settings: Settings
    ) -> None:
        with pytest.raises(UsageError, match=_WHERE):
            component.task(Record(_WHERE, faulty_row), settings, None)
