"""Running the works against one server in one mode."""

import os
import threading
import time
from contextlib import ExitStack

from .clients import Client, Figures, Java, Sdk
from .meter import Meter, memory_mb
from .results import Results, key
from .servers import KAFKA, NAMESERVER, START, Mode
from .site import Options, Site
from .works import BATCHED, LATENCY, PAUSE, PIPELINED, THROUGHPUT, Work

# How long a server rests before its memory counts as idle, or its nameserver as settled.
REST = 10
# How often RocketMQ's client asks for its routes.
ROUTE_POLL = 30


def timed(site: Site, client: Client, job: str, messages: int) -> Figures:
    """One run, which no earlier one's dirty pages slow down."""
    os.sync()
    with Meter(site.brokers) as meter:
        figures = client.run(job, messages)
    cpu = meter.cpu_seconds(figures["ended"] - figures["seconds"], figures["ended"])
    kept = {name: figures[name] for name in ("messages_per_second", "p99_ms", "seconds")}
    return kept | {"cpu_us": cpu * 1e6 / messages, "memory_mb": meter.most_memory_mb}


def _java(site: Site, server: str) -> Java:
    if server == "kafka":
        return Java(site, "kafka", KAFKA)
    return Java(site, "rocketmq", NAMESERVER)


def _warm_up(options: Options, client: Client, job: str, work: Work, seconds: float) -> int:
    """Runs a job for at least that long, and returns how many messages make a run."""
    messages, deadline = 2000, time.monotonic() + seconds
    if work.reads:
        messages = options.most_messages
    while True:
        # The run that sets the size starts as a timed one does, with no dirty pages.
        if is_last := time.monotonic() > deadline:
            os.sync()
        figures = client.run(job, messages)
        rate = work.rate or figures["messages_per_second"]
        earlier = messages
        if not work.reads:
            messages = int(min(rate * options.seconds, options.most_messages, 10 * messages))
        if is_last and messages < 2 * earlier:
            return messages


def _fastest(site: Site, client: Client, jobs: list[str], messages: int) -> str:
    if len(jobs) == 1:
        return jobs[0]
    return max(jobs, key=lambda job: timed(site, client, job, messages)["messages_per_second"])


def measure(options: Options, results: Results, server: str, mode: Mode) -> None:
    if mode is Mode.FAILOVER:
        if server in PAUSE.jobs:
            runs = [_pause(options, server, run / options.runs) for run in range(options.runs)]
            results.put(key(server, PAUSE), runs)
        return
    works = {key(server, it): it for it in THROUGHPUT + LATENCY if it.mode is mode}
    works = {name: it for name, it in works.items() if server in it.jobs}
    if not works:
        return
    with Site(options) as site, ExitStack() as clients:
        START[server](site, mode)
        if mode is Mode.ASYNC:
            time.sleep(REST)
            results.put(f"{server} idle", [{"memory_mb": memory_mb(site.brokers[0])}])
        java: Client | None = None
        for number, (name, work) in enumerate(works.items()):
            jobs = work.jobs[server].split("|")
            client: Client = Sdk(site)
            warm_up = 0.0
            if server != "apogee" or work.is_stock:
                # A JVM gets the whole warm-up once, and a part of it for each further job.
                warm_up = options.warm_up / (1 if number == 0 or java is None else 4)
                client = java = java or clients.enter_context(_java(site, server))
                if work.reads:
                    client.run((PIPELINED | BATCHED)[server], options.most_messages)
            messages = _warm_up(options, client, jobs[0], work, warm_up)
            job = _fastest(site, client, jobs, messages)
            results.put(name, [timed(site, client, job, messages) for _ in range(options.runs)])


def _pause(options: Options, server: str, phase: float) -> Figures:
    """The longest wait of a send every 2 ms, with a kill at that phase of the route poll."""
    with Site(options) as site, ExitStack() as clients:
        START[server](site, Mode.FAILOVER)
        client = Sdk(site) if server == "apogee" else clients.enter_context(_java(site, server))
        job = PAUSE.jobs[server]
        # RocketMQ's slave needs about that long to be in sync and to have the topic.
        until = time.monotonic() + (REST + phase * ROUTE_POLL if server == "rocketmq" else 4)
        while time.monotonic() < until:
            client.run(job, 200)
        killer = threading.Timer(1, site.brokers[0].kill)
        killer.start()
        figures = client.run(job, 1500)
        if killer.is_alive():
            raise RuntimeError("the sends ended before the master was killed")
        return {"max_ms": figures["max_ms"]}
