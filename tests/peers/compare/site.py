"""Where things are, and the processes of one cluster."""

import shutil
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    binaries: Path
    java: Path
    scratch: Path
    runs: int
    seconds: float
    warm_up: float
    most_messages: int


def wait_until(what: str, holds: Callable[[], bool], patience: float = 180) -> None:
    deadline = time.monotonic() + patience
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {patience} s for {what}")
        time.sleep(0.005)


class Server:
    """A process with a folder of its own."""

    def __init__(self, folder: Path, command: list[str], ready_line: str) -> None:
        self.folder = folder
        self.command = command
        self.ready_line = ready_line
        self.start()

    def start(self, *flags: str) -> None:
        with (self.folder / "output.log").open("w") as log:
            self.process = subprocess.Popen(
                [*self.command, *flags], stdout=log, stderr=log, cwd=self.folder
            )

    def wait_ready(self) -> "Server":
        def is_ready() -> bool:
            log = (self.folder / "output.log").read_text()
            if self.process.poll() is not None:
                raise RuntimeError(f"{self.folder.name} has exited:\n{log[-3000:]}")
            return self.ready_line in log

        wait_until(f"{self.folder.name} to start", is_ready)
        return self

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Site:
    """The servers of one cluster. They and their data go at the end of a `with`."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.root = options.scratch / "site"
        self.servers: list[Server] = []
        # The master comes first. Their CPU and memory count, and a nameserver's does not.
        self.brokers: list[Server] = []
        shutil.rmtree(self.root, ignore_errors=True)

    def folder(self, name: str) -> Path:
        (self.root / name).mkdir(parents=True, exist_ok=True)
        return self.root / name

    def launch(self, name: str, command: list[str], ready_line: str) -> Server:
        server = Server(self.folder(name), command, ready_line)
        self.servers.append(server)
        return server.wait_ready()

    def __enter__(self) -> "Site":
        return self

    def __exit__(self, *_: object) -> None:
        for server in self.servers:
            server.kill()
        shutil.rmtree(self.root, ignore_errors=True)
