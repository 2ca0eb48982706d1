"""Getting Claude Code into the user's cache and a sandbox. Its licence does not let us ship it."""
# ruff: noqa: E501 (a hash is one word)

from __future__ import annotations

from pathlib import Path

from attrs import frozen

from soma_bench import Context, Mount, Sandbox, programs

_TARGET = "/opt/soma/claude-code"
_IS_MUSL = "ldd --version 2>&1 | grep -q musl"

# The archives of the default release. npm checks any other against the registry's own hash.
_INTEGRITY = {
    "linux-x64@2.1.274": "sha512-xiC1514UgW1aRvHOtfgUVUACWtOwm42TIeQlllHFAMFLrBYy+cG+MfSTlTYnjUPpu4zmUeEDEs2VdZL/iLIwGQ==",
    "linux-x64-musl@2.1.274": "sha512-uie3ymQ3ZNgRsevP4gWeVK47hL0M4+J8iZA34In7OagGGk2mMPZ07Ft+JDETQrApDwTwqOnhPuO50W4ccUjg9g==",
    "linux-arm64@2.1.274": "sha512-6cCEg5z4awB1i8H1vRMRqLCV9a6rSSzsXXJTpBE2Nte29NMJ2B49PwRcGvdMASYWOmMNgO6ErYQ6ckuQSeSo/g==",
    "linux-arm64-musl@2.1.274": "sha512-WNM6kiyfmVfjY5yi44+8JBJ/5y20QvAnpjVjas9dRm28PEBLEANF2mDxHBeZa9lR9fjdLhuFxZoyYi4F/pT1NQ==",
    "darwin-arm64@2.1.274": "sha512-/rlrB+1ovRPWuLYNpuOvWY4dGOGyanW008KeHST6ZjOVfEFBFyqqFJiBaRpDNy5LdlnozZZYWUoMWr8W0KXyEg==",
    "darwin-x64@2.1.274": "sha512-zFcxR5XfroaBmWy2HX8fZ/e/kpAQ4GPIz+cAQMq55SAHP4UorpxQj/upplfvfDC3lSKFfYBDhhSXBs99fKkjJw==",
}


@frozen
class Installation:
    """One release in the user's cache, for the sandboxes' platform."""

    context: Context
    version: str
    platform: str
    folder: Path

    @classmethod
    def of(cls, context: Context, version: str, platform: str) -> Installation:
        """Download it unless it is there."""
        return cls(context, version, platform, _download(context, version, platform))

    @property
    def mounts(self) -> tuple[Mount, ...]:
        """For each task's sandbox."""
        return (Mount(self.folder, _TARGET),)

    def program_in(self, sandbox: Sandbox) -> str:
        """The path of a build that the sandbox can run.

        Only a running sandbox tells that its image has musl, as Alpine's do. It is too late for
        a mount then, so that build is copied in.
        """
        if sandbox.run(["sh", "-c", _IS_MUSL]).exit_code != 0:
            return f"{sandbox.path(_TARGET)}/claude"
        copy = f"{sandbox.scratch}/claude-code-musl"
        sandbox.upload(_download(self.context, self.version, f"{self.platform}-musl"), copy)
        return f"{copy}/claude"


def _download(context: Context, version: str, platform: str) -> Path:
    def build(folder: Path) -> None:
        release = f"{platform}@{version}"
        package = f"@anthropic-ai/claude-code-{release}"
        programs.npm_program(context, package, "claude", folder, _INTEGRITY.get(release))

    return programs.install(context, f"claude-code-{version}-{platform}", build)
