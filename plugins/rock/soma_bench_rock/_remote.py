"""One sandbox of a ROCK server, through the SDK, for callers in threads."""

from __future__ import annotations

import asyncio
import base64
import re
import tempfile
import threading
import time
from collections.abc import Coroutine
from importlib.resources import files
from pathlib import Path
from typing import Any

from soma_bench import Context, InfrastructureError
from soma_bench_rock import _sdk

IDLE_SECONDS = 300
"""ROCK removes a sandbox that hears nothing for this long, such as a killed run's."""

_HELPER = files("soma_bench_rock").joinpath("helper.sh").read_text()
_INLINE_BYTES = 48 << 10  # more would be too long for an argument, once in base64
_RETRY_PAUSES = (0.2, 1.0, 3.0)
_NO_SUCH_IMAGE = re.compile(r"not found|manifest unknown|does not exist|access denied|not valid")


class Remote:
    """Each call runs an event loop of its own, since the SDK is asynchronous."""

    def __init__(self, config: Any, context: Context) -> None:
        self._client = _sdk.Client(config)
        self._context = context
        self._stopping = threading.Lock()
        self._stopped = threading.Event()

    @property
    def id(self) -> str:
        """ROCK's name for it."""
        return str(self._client.sandbox_id)

    def start(self) -> None:
        """Start it, and keep it from going idle. Call `stop` afterwards, whatever happens."""
        config = self._client.config
        try:
            self._call(f"start {config.image}", self._start())
        except InfrastructureError as error:
            if self._client.sandbox_id and _NO_SUCH_IMAGE.search(str(error)):
                remedy = "Check the image's name, and that ROCK's workers can pull it."
                raise InfrastructureError(f"{error} {remedy}", retryable=False) from None
            raise
        threading.Thread(target=self._keep_alive, name="rock-keep-alive", daemon=True).start()

    def helper(self, verb: str, *arguments: object) -> str:
        """Call a function of `helper.sh`, again if the request fails, and return what it prints."""
        argv = ["bash", "-c", _HELPER, "soma-bench", verb, *map(str, arguments)]
        reply = self._execute(_sdk.Command(command=argv, timeout=120))
        if reply.exit_code != 0:
            cause = reply.stderr.strip()[-400:] or f"exit code {reply.exit_code}"
            raise InfrastructureError(f"The ROCK sandbox {self.id} cannot run commands: {cause}")
        return str(reply.stdout)

    def data_for(self, path: str, content: bytes) -> str:
        """The argument with which the helper's `put` makes the file at `path`."""
        if len(content) <= _INLINE_BYTES:
            return base64.b64encode(content).decode()
        with tempfile.NamedTemporaryFile() as file:
            file.write(content)
            file.flush()
            self.upload(Path(file.name), f"{path}.part")
        return "-"

    def upload(self, source: Path, target: str) -> None:
        """Copy one file of this machine into the sandbox."""
        sending = self._client.upload_by_path(source, target, _sdk.UploadMode.DIRECT)
        reply = self._call(f"upload {target}", sending)
        if not reply.success:
            raise InfrastructureError(f"ROCK could not upload {target}: {reply.message[-400:]}")

    def stop(self) -> None:
        """Have ROCK remove it. Never raises: an attempt's result must not be lost over this."""
        with self._stopping:
            if self._stopped.is_set():
                return
            self._stopped.set()
            for pause in _RETRY_PAUSES:
                asyncio.run(self._client.stop())  # it hides its errors
                if self._is_gone():
                    return
                time.sleep(pause)
        self._context.warn(
            f"ROCK did not confirm that the sandbox {self.id} stopped. It removes idle ones "
            f"after {IDLE_SECONDS} s."
        )

    def _execute(self, command: Any) -> Any:
        pauses = list(_RETRY_PAUSES)
        while not self._stopped.is_set():
            try:
                return self._call(f"reach the sandbox {self.id}", self._client.execute(command))
            except InfrastructureError:
                if not pauses:
                    raise
                self._stopped.wait(pauses.pop(0))
        raise InfrastructureError(f"The ROCK sandbox {self.id} was closed.")

    async def _start(self) -> None:
        starting = asyncio.ensure_future(self._client.start())
        while True:
            await asyncio.wait([starting], timeout=0.2)
            if starting.done():
                break
            if self._context.stop.is_set() and self._client.sandbox_id:  # `stop` needs the id
                starting.cancel()
                raise InterruptedError("the run was stopped")
        starting.result()

    def _is_gone(self) -> bool:
        if not self._client.sandbox_id:
            return True
        try:
            return not self._call("report the sandbox's status", self._client.get_status()).is_alive
        except InfrastructureError as error:
            return bool(re.search("not found|not started|already stopped", str(error)))

    def _keep_alive(self) -> None:
        while not self._stopped.wait(IDLE_SECONDS / 5):
            try:
                self.helper("true")
            except InfrastructureError:
                continue  # the next command reports it

    def _call(self, action: str, call: Coroutine[Any, Any, Any]) -> Any:
        try:
            return asyncio.run(call)
        except Exception as error:  # noqa: BLE001 (the SDK raises nothing narrower)
            raise InfrastructureError(f"ROCK could not {action}: {_cause(error)}.") from None


def _cause(error: BaseException) -> str:
    """The SDK's message without the request that it quotes, which may hold a token."""
    text = re.sub(r"^Failed to execute command \{.*?'env': None\}[:,] ", "", str(error), flags=re.S)
    return re.sub(r", sandbox: .*", "", text, flags=re.S).strip().rstrip(".")[:600]
