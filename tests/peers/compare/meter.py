"""The CPU time and the memory of servers, as Linux accounts for them."""

import bisect
import os
import threading
import time
from collections import Counter
from pathlib import Path

from .site import Server

INTERVAL = 0.025


def proc_number(pid: int, file: str, name: str) -> int:
    lines = Path(f"/proc/{pid}/{file}").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{name}:"))


def memory_mb(server: Server) -> float:
    """What is resident and not page cache."""
    return proc_number(server.process.pid, "status", "RssAnon") * 1024 / 1e6


def _cpu_seconds(server: Server) -> float:
    fields = Path(f"/proc/{server.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def machine_ticks() -> Counter[str]:
    """What all cores have done so far. Stolen time is what a host has kept from them."""
    *ticks, stolen = map(int, Path("/proc/stat").read_text().split()[1:9])
    idle = ticks[3] + ticks[4]
    return Counter(busy=sum(ticks) - idle, idle=idle, stolen=stolen)


class Meter:
    """Samples brokers during a `with`, since a client says only afterwards what it has timed."""

    def __init__(self, brokers: list[Server]) -> None:
        self.most_memory_mb = 0.0
        self._brokers = brokers
        self._samples: list[tuple[float, float]] = []
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self) -> "Meter":
        self._sample()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        self._sample()

    def _run(self) -> None:
        while not self._done.wait(INTERVAL):
            self._sample()

    def _sample(self) -> None:
        self._samples.append((time.monotonic(), sum(map(_cpu_seconds, self._brokers))))
        self.most_memory_mb = max(self.most_memory_mb, memory_mb(self._brokers[0]))

    def cpu_seconds(self, start: float, end: float) -> float:
        return self._cpu_at(end) - self._cpu_at(start)

    def _cpu_at(self, moment: float) -> float:
        later = min(max(bisect.bisect(self._samples, (moment, 0.0)), 1), len(self._samples) - 1)
        (before, low), (after, high) = self._samples[later - 1 : later + 1]
        return low + (high - low) * min(max((moment - before) / (after - before), 0), 1)
