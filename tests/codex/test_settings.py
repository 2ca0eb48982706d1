"""The user's own settings for Codex, which are checked before any spending."""

import pytest

from soma_bench import Registry, Settings, UsageError
from soma_bench.agent_inputs import read_additions


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ({"agent_settings": "a = 1\nweb_search = live"}, "not JSON or TOML.*line 2"),
        ({"agent_settings": "model = 'other'"}, "Use --model"),
        ({"agent_settings": "model_providers.soma.base_url = 'http://x'"}, "Use --base-url"),
        ({"agent_settings": '{"model_context_window": 99999}'}, "Use --context-window"),
        ({"agent_settings": '{"web_search": null}'}, "has a null"),
        ({"agent_settings": '{"mcp_servers": []}'}, "must be a table"),
        ({"codex_version": "latest"}, "name one release"),
        ({"context_window": 8000}, "16,000 tokens or more"),
    ],
)
def test_what_cannot_work_is_refused(flags, said):
    with pytest.raises(UsageError, match=said):
        Registry.discover().backends["codex"].describe(Settings(flags, {}))


def test_toml_as_windows_saves_it_reads_like_json():
    forms = ("\ufeff[features]\r\ngoals = false\r", '{"features": {"goals": false}}')
    for text in forms:
        additions = read_additions(Settings({"agent_settings": text}, {}))
        assert additions.settings == {"features": {"goals": False}}
