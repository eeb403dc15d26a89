"""Plait and the peers run in processes of their own, so that a crash loses only one result."""

import contextlib
import json
import os
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

Reply = dict[str, Any]

# Where Plait, NVRTC and PyTorch keep compiled kernels. JAX keeps none unless it is told to.
CACHE_VARIABLES = [
    "PLAIT_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
]


class BenchmarkError(Exception):
    pass


class Worker:
    """A process that answers each line with a line of JSON. After a failure it starts afresh."""

    def __init__(
        self, command: list[str], timeout: float, caches: Path | None, files: tuple[int, ...] = ()
    ) -> None:
        self.command, self.timeout, self.files = command, timeout, files
        self.environment = {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.85", **os.environ}
        if caches is not None:
            self.environment |= {name: str(caches / name) for name in CACHE_VARIABLES}
        self.process: subprocess.Popen[str] | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> subprocess.Popen[str]:
        self.process = self.process or subprocess.Popen(
            self.command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=self.environment,
            pass_fds=self.files,
        )
        return self.process

    def stop(self) -> int | None:
        """Waits until the process has gone, and its memory with it. Returns its exit status."""
        process, self.process = self.process, None
        if process is None:
            return None
        try:
            process.communicate(timeout=20)
        except subprocess.TimeoutExpired:
            process.kill()
        return process.wait()

    def ask(self, request: str) -> Reply:
        process = self.start()
        assert process.stdin is not None and process.stdout is not None
        alarm = threading.Timer(self.timeout, process.kill)
        alarm.start()
        try:
            with contextlib.suppress(BrokenPipeError):
                os.write(process.stdin.fileno(), f"{request}\n".encode())
            line = process.stdout.readline()
        finally:
            alarm.cancel()
        if not line.endswith("\n"):
            status = self.stop()
            raise BenchmarkError(
                f"`{request}` ended with status {status}"
                + (f"; it ran out of memory or of its {self.timeout:g} s" if status == -9 else "")
            )
        reply: Reply = json.loads(line)
        if "error" in reply:
            self.stop()
            raise BenchmarkError(reply["error"].strip())
        return reply


@dataclass(frozen=True)
class Launcher:
    binary: Path
    plait_command: Path
    device: str
    small: bool
    autocast: bool
    data: Path  # a folder for each workload
    batch_seconds: float
    timeout: float

    def plait(self, caches: Path | None = None, shared_file: int | None = None) -> Worker:
        """Without `caches`, the process uses the user's."""
        command = [str(self.binary), "--serve", f"--device={self.device}", f"--data={self.data}"]
        command += [f"--small={self.small}", f"--batch_seconds={self.batch_seconds}"]
        command.append(f"--autocast={self.autocast}")
        if shared_file is None:
            return Worker(command, self.timeout, caches)
        command.append(f"--shared_file={shared_file}")
        return Worker(command, self.timeout, caches, (shared_file,))

    def imported(self, caches: Path | None = None) -> Worker:
        """Plait for the workloads that it imports from PyTorch."""
        settings = [self.batch_seconds, self.autocast, self.small, self.plait_command]
        return self._script("imported_plait.py", [self.device, *settings], caches)

    def peer(self, name: str, caches: Path | None = None) -> Worker:
        settings = [self.data, self.batch_seconds, self.autocast, self.small]
        return self._script("peer.py", [name, self.device, *settings], caches)

    def _script(self, file: str, arguments: list[object], caches: Path | None) -> Worker:
        command = [sys.executable, str(Path(__file__).with_name(file)), *map(str, arguments)]
        return Worker(command, self.timeout, caches)
