"""ApogeeMQ alone, under loads of other shapes and sizes."""

import os
import subprocess
import time
from pathlib import Path

from .clients import Figures, Sdk
from .machine import write_rate
from .measure import timed
from .meter import proc_number
from .results import Results
from .servers import Mode, start_apogee
from .site import Options, Site, wait_until

# A title, a job, and its messages as a multiple of the usual number.
SHAPES = [
    ("Sends of 1 KB", "send", 1.0),
    ("Sends of 100 B", "send --size 100", 3.0),
    ("Sends of 1 MB", "send --size 1MB", 0.001),
    ("Sends to one topic of one queue", "send --queues 1", 1.0),
    ("Sends to 10,000 such topics in turn", "send --queues 1 --topics 10000", 0.5),
    ("Sends from 1,000 clients in turn", "send --clients 1000", 0.3),
    ("One send at a time", "send --in-flight 1", 0.02),
    ("One at a time, to 10,000 topics", "send --in-flight 1 --queues 1 --topics 10000", 0.02),
    ("One at a time, from 1,000 clients", "send --in-flight 1 --clients 1000", 0.02),
    ("Consuming the usual backlog", "consume", 1.0),
    ("Consuming one of ten times its size", "consume", 10.0),
]
LARGE_LOG = "large log"
STEADY = "send --rate 5000"


def measure_shapes(options: Options, results: Results) -> None:
    for title, job, scale in SHAPES:
        messages = max(int(options.most_messages * scale), 1)
        with Site(options) as site:
            start_apogee(site, Mode.ASYNC)
            runs = range(1 if scale >= 10 else options.runs)
            results.put(title, [timed(site, Sdk(site), job, messages) for _ in runs])
    results.put(LARGE_LOG, [_large_log(options)])


def _evict(segments: list[Path]) -> None:
    os.sync()
    for path in segments:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _large_log(options: Options) -> Figures:
    """Fills ten times the usual size, kills the broker at work, and replays what it had stored."""
    size = 10 * 1024 * options.most_messages
    figures = {"plain_mb_per_second": write_rate(options.scratch, size) / 1e6}
    with Site(options) as site:
        start_apogee(site, Mode.ASYNC)
        broker, sdk = site.brokers[0], Sdk(site)
        log = broker.folder / "data" / "log"
        began = time.monotonic()
        with subprocess.Popen(sdk.command("send", 20 * options.most_messages)) as filling:
            wait_until("the log", lambda: proc_number(broker.process.pid, "io", "wchar") > size)
            broker.kill()
            # Killed, so that it leaves its topic.
            filling.kill()
        os.sync()
        figures["log_mb_per_second"] = size / (time.monotonic() - began) / 1e6
        figures["share"] = 100 * figures["log_mb_per_second"] / figures["plain_mb_per_second"]

        killed = time.monotonic()
        broker.start()
        broker.wait_ready()
        figures["restart_ms"] = (time.monotonic() - killed) * 1e3
        messages = int(5000 * 2 * options.seconds)
        topic = subprocess.check_output([sdk.program, "topic", "list"], text=True).splitlines()[1]
        figures["calm_p99_ms"] = sdk.run(STEADY, messages)["p99_ms"]

        broker.kill()
        _evict(segments := list(log.glob("*.log")))
        # The oldest segments are about to expire, and the others follow as fast as they came.
        broker.start("--retention", f"{round(time.monotonic() - began + options.seconds / 2)}s")
        broker.wait_ready()
        replay = [sdk.program, "consume", topic.split()[0], "--group", "replay"]
        with subprocess.Popen(replay, stdout=subprocess.DEVNULL) as consumer:
            figures["busy_p99_ms"] = sdk.run(STEADY, messages)["p99_ms"]
            consumer.kill()
        figures["replayed_mb"] = proc_number(broker.process.pid, "io", "read_bytes") / 1e6
        figures["removed_segments"] = sum(not path.exists() for path in segments)
    return figures
