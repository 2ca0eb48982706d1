"""Our requests against those of the Agent SDK, started as the SOMA network starts it."""

import importlib.util
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from soma_bench.testing import ScriptedModel, Shell, steps
from support import BASE_IMAGE, rows
from support.backends import lamp_task

MODEL = "anthropic/claude-haiku-5.5"
RUNNER = """
import sys, anyio
from claude_agent_sdk import ClaudeAgentOptions, query

denied = '''Workflow CronCreate CronDelete CronList ScheduleWakeup SendMessage ListAgents
EnterWorktree ExitWorktree WebSearch WebFetch'''.split()

async def main(model, prompt, cli):
    options = ClaudeAgentOptions(
        model=model, permission_mode="bypassPermissions", disallowed_tools=denied, cli_path=cli
    )
    async for _ in query(prompt=prompt, options=options):
        pass

anyio.run(main, *sys.argv[1:])
"""
# The SDK's own program, with the SDK's variables, as a user other than root with a new home.
IN_A_CONTAINER = f"""#!/bin/bash
exec docker run --rm -i --network host --user 65534 -e HOME=/tmp \\
    --env-file <(env | grep -E '^(CLAUDE|ANTHROPIC)') \\
    -v "$PROGRAM:/claude:ro" -w /mnt {BASE_IMAGE} /claude "$@"
"""
MAY_DIFFER = r"(?<=working directory: )[^\\]+|\d+(?= tokens left)|\d{4}-\d\d-\d\d"


def comparable(exchange):
    body = {name: value for name, value in exchange.body.items() if name != "metadata"}
    headers = [exchange.headers[name] for name in ("anthropic-beta", "user-agent")]
    return [exchange.path, *headers, *re.sub(MAY_DIFFER, "", json.dumps(body)).split("\\n")]


@pytest.mark.docker
def test_the_requests_are_the_agent_sdks(cli, tmp_path):
    script = steps(Shell("echo hello"))
    with ScriptedModel(script) as ours:
        flags = ["--tasks", lamp_task(tmp_path), "--output-dir", "out", "--model", MODEL]
        cli("run", "--backend", "claude-code", *flags, env=ours.env)
    prompt = Path(rows(tmp_path / "out")[0]["metadata"]["prompt_path"]).read_text()

    sdk = Path(importlib.util.find_spec("claude_agent_sdk").origin).parent
    (tmp_path / "claude").write_text(IN_A_CONTAINER)
    (tmp_path / "claude").chmod(0o755)
    with ScriptedModel(script) as theirs:
        env = {
            "PROGRAM": sdk / "_bundled/claude",
            "CLAUDE_AGENT_SDK_SKIP_VERSION_CHECK": "1",
            "ANTHROPIC_BASE_URL": theirs.base_url.removesuffix("/v1"),
            "ANTHROPIC_AUTH_TOKEN": theirs.api_key,
            "ANTHROPIC_MODEL": MODEL,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS": "1",
            "CLAUDE_CODE_ATTRIBUTION_HEADER": "0",
        }
        own = {name: os.environ[name] for name in ("PATH", "DOCKER_HOST") if name in os.environ}
        runner = [sys.executable, "-c", RUNNER, MODEL, prompt, tmp_path / "claude"]
        subprocess.run(runner, env=own | env, check=True, timeout=120)

    assert len(ours.exchanges) == 2
    for our, their in zip(ours.exchanges, theirs.exchanges, strict=True):
        assert comparable(our) == comparable(their)
