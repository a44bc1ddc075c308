"""The clients that put load on a server. Each fails unless every message is acknowledged."""

import json
import subprocess
import time
from typing import Protocol

from .site import Site

# What a run reports, by the names of `apogee bench --json`, and `ended` by `time.monotonic`.
Figures = dict[str, float]


class Client(Protocol):
    def run(self, job: str, messages: int) -> Figures: ...


def _figures(line: str) -> Figures:
    figures = {name: it for name, it in json.loads(line).items() if isinstance(it, int | float)}
    return figures | {"ended": time.monotonic() - figures.get("seconds_ago", 0)}


class Sdk:
    """`apogee bench`, with a job as its arguments."""

    def __init__(self, site: Site) -> None:
        self.program = str(site.options.binaries / "apogee")

    def command(self, job: str, messages: int) -> list[str]:
        return [self.program, "bench", *job.split(), "--messages", str(messages), "--json"]

    def run(self, job: str, messages: int) -> Figures:
        with subprocess.Popen(self.command(job, messages), stdout=subprocess.PIPE) as bench:
            assert bench.stdout
            line = bench.stdout.readline().decode()
            if not line:
                raise RuntimeError(f"apogee bench {job} has failed")
            return _figures(line)


class Java:
    """A peer's own client, in a JVM that stays warm from job to job."""

    def __init__(self, site: Site, library: str, address: str) -> None:
        classes = f"{site.options.java}/classes/bench:{site.options.java}/jars/bench/*"
        self._log = site.folder("client") / "output.log"
        jvm = ["java", "-Xms1g", "-Xmx2g", "-XX:+UseParallelGC", f"-Duser.home={self._log.parent}"]
        # Its sleeps then end as promptly as the timer of `apogee bench`.
        prompt = ["sh", "-c", 'echo 1 >/proc/self/timerslack_ns; exec "$@"', "sh"]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [*prompt, *jvm, "-cp", classes, "bench.Driver", library, address],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def __enter__(self) -> "Java":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()

    def run(self, job: str, messages: int) -> Figures:
        assert self._process.stdin and self._process.stdout
        print(f"{job} messages={messages}", file=self._process.stdin, flush=True)
        for line in self._process.stdout:
            if line.startswith("{"):
                return _figures(line)
        raise RuntimeError(f"the job `{job}` has failed:\n{self._log.read_text()[-3000:]}")
