"""Pauses of the whole machine, such as a host imposes on a guest that is over its quota."""

import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack

from .clients import Figures, Sdk
from .results import Results
from .servers import Mode, start_apogee
from .site import Options, Site

SPIN = "import time\nend = time.monotonic() + 3\nwhile time.monotonic() < end: pass"
WRITE = """import os, time
chunk, started = os.urandom(4_000_000), time.monotonic()
with open("plain", "wb", buffering=0) as file:
    for step in range(75):
        time.sleep(max(started + step / 25 - time.monotonic(), 0))
        file.write(chunk)
        os.fdatasync(file.fileno())
"""
# A title, and a job with its messages or else the plain programs.
LOADS: dict[str, tuple[str, int] | list[str]] = {
    "Nothing": [],
    "A plain program that syncs 100 MB/s": [WRITE],
    "The same, and two busy loops": [SPIN, SPIN, WRITE],
    "ApogeeMQ, at 100,000 sends a second": ("send --rate 100000", 300_000),
    "ApogeeMQ, with pipelined sends": ("send", 1_500_000),
}


def witness(delay: float, seconds: float) -> Figures:
    """Wakes every millisecond at real-time priority, which no other process can delay."""
    os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(1))
    started, late = time.monotonic() + delay, []
    for due in (started + step / 1000 for step in range(int(1000 * seconds))):
        time.sleep(max(due - time.monotonic(), 0))
        late.append(1e3 * (time.monotonic() - due))
    os.sched_setscheduler(0, os.SCHED_OTHER | os.SCHED_RESET_ON_FORK, os.sched_param(0))
    share = 100 * sum(it > 1 for it in late) / len(late)
    return {"p99_ms": statistics.quantiles(late, n=100)[-1], "late_percent": share}


def _under(site: Site, load: tuple[str, int] | list[str]) -> Figures:
    if isinstance(load, list):
        commands = [[sys.executable, "-c", program] for program in load]
    else:
        commands = [Sdk(site).command(*load)]
    os.sync()
    with ExitStack() as running:
        for command in commands:
            started = subprocess.Popen(command, cwd=site.root, stdout=subprocess.DEVNULL)
            running.enter_context(started)
        return witness(0.5, 2)


def measure_pauses(options: Options, results: Results) -> None:
    with Site(options) as site:
        start_apogee(site, Mode.ASYNC)
        try:
            for title, load in LOADS.items():
                results.put(title, [_under(site, load) for _ in range(options.runs)])
        except PermissionError:
            print("Pauses are not measured: real-time priority needs root.")
