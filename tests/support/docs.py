"""Running the examples of a page of the manual."""

import os
import re
import subprocess
import sys
from pathlib import Path

from support import ROOT, clean_env

MINERS_GUIDE = ROOT / "docs/miners.md"


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.M | re.S)
    return [(language, text) for language, text in found if language in languages]


def run_examples(page, folder, variables):
    """In order, and each must pass. Returns all that they printed."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    offline = {"DOCKER_HOST": "unix:///nowhere.sock", "SOMA_TOKENIZER": "none"}
    env = clean_env(variables | offline | {"PATH": path})
    printed = ""
    for language, text in blocks(page, "sh", "python"):
        if named := re.match(r"# file: (\S+)", text):
            (folder / named[1]).parent.mkdir(parents=True, exist_ok=True)
            (folder / named[1]).write_text(text)
            continue
        argv = ["bash", "-euc", text] if language == "sh" else [sys.executable, "-c", text]
        done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, f"{text}\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
        printed += done.stdout
    return printed
