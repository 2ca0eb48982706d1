"""Getting Codex into the user's cache."""
# ruff: noqa: E501 (a hash is one word)

from __future__ import annotations

from pathlib import Path

from soma_bench import Context, Mount, UsageError, programs

PROGRAM = "bin/codex"
"""Its place in the mount."""

# The Linux builds are static, so one serves images with glibc and with musl.
_BUILDS = {
    "linux-x64": "x86_64-unknown-linux-musl",
    "linux-arm64": "aarch64-unknown-linux-musl",
    "darwin-arm64": "aarch64-apple-darwin",
    "darwin-x64": "x86_64-apple-darwin",
}
# It finds its JavaScript engine and its `rg` beside itself. The rest is mostly for speech.
_OTHER_FILES = ("bin/*", "codex-path/*", "codex-package.json", "codex-resources/bwrap")

# The archives of the default release. npm checks any other against the registry's own hash.
_INTEGRITY = {
    "0.177.3-linux-x64": "sha512-l6avzBA53njl5CfebGNa2PN/sYb7QrNMgb598P9SRgpGmemNGVrt3IeW8Ov4ZCsZdMzkoZvl897mBzR+RjzRmg==",
    "0.177.3-linux-arm64": "sha512-UKpOueFYuSQzb9g004tLHgrGbTTBSQ9NVU5AOLxI+urQkaXayKKrEUj5SJtnmdmm8ADSboSICNIT3EUplwoXPA==",
    "0.177.3-darwin-arm64": "sha512-/4rFPacshtHKmpRinmg62hWbwsz0B6Wyg9obRGdqMxrRzMMIGIgaqudqZ7mJQY2GbOa7dG251WDX8Lwq1zGEow==",
    "0.177.3-darwin-x64": "sha512-ofzyeHvPpOqMtcl0W1pz3SqaC4mPsHNUe+w5agMqPE+ru1exL+w3JWpvoyxUCo5X/koE7LwvvWW0zbJPtVSR+A==",
}


def install(context: Context, version: str, platform: str) -> Mount:
    """That release for each task's sandbox. It is downloaded unless it is in the cache."""
    if platform not in _BUILDS:
        raise UsageError(f"There is no Codex for {platform}. Supported: {', '.join(_BUILDS)}.")
    release, inside = f"{version}-{platform}", f"vendor/{_BUILDS[platform]}"

    def build(folder: Path) -> None:
        programs.npm_program(
            context,
            f"@openai/codex@{release}",
            f"{inside}/{PROGRAM}",
            folder,
            _INTEGRITY.get(release),
            other_files=[f"{inside}/{pattern}" for pattern in _OTHER_FILES],
        )

    return Mount(programs.install(context, f"codex-{release}", build) / inside, "/opt/soma/codex")
