"""ApogeeMQ alone, with a log of ten times the usual size: filling, restarting and replaying it."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from .clients import Figures, Sdk
from .machine import write_rate
from .meter import machine_ticks, proc_number
from .pauses import witness
from .results import Results
from .servers import Mode, start_apogee
from .site import Options, Site, wait_until

RATE = 5000
# Takes a megabyte 50 times a second.
PACER = """import itertools, sys, time
started = time.monotonic()
for step in itertools.count():
    time.sleep(max(started + step / 50 - time.monotonic(), 0))
    sys.stdin.buffer.read(1_000_000)
"""
# A client with that rate, and a server that appends what it echoes, with a sync twice a second.
ECHO = f"""import itertools, os, socket, threading, time
near, far = socket.socketpair()
if os.fork():
    started = time.monotonic()
    for step in itertools.count():
        time.sleep(max(started + step / {RATE} - time.monotonic(), 0))
        near.send(bytes(1024))
        near.recv(1024)
near.close()
log = os.open("plain", os.O_WRONLY | os.O_CREAT)
def sync():
    while True:
        time.sleep(0.5)
        os.fdatasync(log)
threading.Thread(target=sync, daemon=True).start()
try:
    while message := far.recv(1024):
        os.write(log, message)
        far.send(message)
except ConnectionError:
    pass
"""

SMALL, LARGE = FILLS = "Sends of 1 KB, until they are on disk", "Sends of 1 MB, the same"
CALM, PACED, FLAT_OUT = PHASES = (
    "Just after the restart",
    "During retention and a cold replay at 50 MB/s",
    "During retention and a cold replay flat out",
)
RESTART = "restart"
NO_BROKER = "With no broker: a plain echo server with a log, `cat` at 50 MB/s, and `rm`"


def pauses_during(phase: str) -> str:
    """The name of the witness's results, which there are only under root."""
    return f"pauses: {phase}"


def measure_large_log(options: Options, results: Results) -> None:
    runs = [_run(options) for _ in range(options.runs)]
    for name in runs[0]:
        results.put(name, [run[name] for run in runs])


def _run(options: Options) -> dict[str, Figures]:
    size = 10 * 1024 * options.most_messages
    with Site(options) as site:
        run = {LARGE: _fill(site, "send --size 1MB", size)}
    with Site(options) as site:
        run[SMALL] = _fill(site, "send", size)
        killed = time.monotonic()
        site.brokers[0].start()
        site.brokers[0].wait_ready()
        run[RESTART] = {"ms": (time.monotonic() - killed) * 1e3}
        topics = subprocess.check_output([Sdk(site).program, "topic", "list"], text=True)
        topic = topics.splitlines()[1].split()[0]
        run |= _send_during(site, CALM)
        run |= _replay(site, topic, PACED) | _replay(site, topic, FLAT_OUT)
        return run | _without_broker(site, int(run[PACED]["removed_segments"]))


def _fill(site: Site, job: str, size: int) -> Figures:
    """Starts a broker, and kills it at work once it has written that much."""
    plain = write_rate(site.options.scratch, size)
    os.sync()
    start_apogee(site, Mode.ASYNC)
    broker, began, before = site.brokers[0], time.monotonic(), machine_ticks()
    # It never gets to its end, and so leaves its topic.
    with _running(Sdk(site).command(job, size)):
        wait_until("the log", lambda: proc_number(broker.process.pid, "io", "wchar") > size)
        broker.kill()
    os.sync()
    rate = size / (time.monotonic() - began)
    ticks = machine_ticks() - before
    return {
        "mb_per_second": rate / 1e6,
        "plain_mb_per_second": plain / 1e6,
        "share": 100 * rate / plain,
    } | {kind: 100 * ticks[kind] / ticks.total() for kind in ("busy", "stolen")}


def _segments(site: Site) -> list[Path]:
    return sorted((site.brokers[0].folder / "data" / "log").glob("*.log"))


def _kill_and_evict(site: Site) -> None:
    site.brokers[0].kill()
    os.sync()
    for path in _segments(site):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _replay(site: Site, topic: str, phase: str) -> dict[str, Figures]:
    _kill_and_evict(site)
    broker = site.brokers[0]
    # The oldest segments are about to expire, and the others follow as fast as they came.
    age = time.time() - _segments(site)[0].stat().st_mtime
    broker.start("--retention", f"{round(1e3 * (age + site.options.seconds / 2))}ms")
    broker.wait_ready()

    replay = [Sdk(site).program, "consume", topic, "--group", f"replay-{PHASES.index(phase)}"]
    with _reading(replay, is_paced=phase == PACED):
        run = _send_during(site, phase)
    if not run[phase]["removed_segments"] or run[phase]["read_mb"] < 1:
        raise RuntimeError(f"nothing was removed or nothing was read: {run[phase]}")
    return run


def _without_broker(site: Site, removals: int) -> dict[str, Figures]:
    _kill_and_evict(site)
    seconds, segments = 2 * site.options.seconds, list(map(str, _segments(site)))
    if len(segments) <= removals:
        raise RuntimeError("retention has left too little of the log; use fewer --seconds")
    remove = f'for file; do sleep {seconds / (removals + 1)}; rm "$file"; done'
    run = {}
    with (
        _reading(["cat", *segments[removals:]], is_paced=True),
        _running(["env", "-C", str(site.root), sys.executable, "-c", ECHO]),
        _running(["sh", "-c", remove, "sh", *segments[:removals]]),
        suppress(PermissionError),
    ):
        run[pauses_during(NO_BROKER)] = witness(0, seconds)
    return run


@contextmanager
def _running(
    command: list[str], stdin: int | None = None, stdout: IO[bytes] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(command, stdin=stdin, stdout=stdout or subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def _reading(command: list[str], is_paced: bool) -> Iterator[None]:
    """Discards its output, and fails if it does not last."""
    with (
        _running([sys.executable, "-c", PACER], stdin=subprocess.PIPE) as pacer,
        _running(command, stdout=pacer.stdin if is_paced else None) as reader,
    ):
        yield
        if reader.poll() is not None:
            raise RuntimeError(f"{command[0]} has ended early")


def _send_during(site: Site, phase: str) -> dict[str, Figures]:
    seconds, segments, pid = 2 * site.options.seconds, _segments(site), site.brokers[0].process.pid
    run, read = {}, proc_number(pid, "io", "read_bytes")
    with ThreadPoolExecutor() as threads:
        sending = threads.submit(Sdk(site).run, f"send --rate {RATE}", int(RATE * seconds))
        with suppress(PermissionError):
            run[pauses_during(phase)] = witness(0.05, seconds)
    run[phase] = {name: sending.result()[name] for name in ("p50_ms", "p99_ms")} | {
        "read_mb": (proc_number(pid, "io", "read_bytes") - read) / 1e6,
        "removed_segments": sum(not path.exists() for path in segments),
    }
    return run
