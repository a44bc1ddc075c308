"""ApogeeMQ alone, under loads of other shapes and sizes."""

from .clients import Sdk
from .measure import timed
from .results import Results
from .servers import Mode, start_apogee
from .site import Options, Site

# A title, a job, and its messages as a multiple of the usual number.
SHAPES = [
    ("Sends of 1 KB", "send", 1.0),
    ("Sends of 100 B", "send --size 100", 3.0),
    ("Sends of 1 MB", "send --size 1MB", 0.001),
    ("Sends to one topic of one queue", "send --queues 1", 1.0),
    ("Sends to 10,000 such topics in turn", "send --queues 1 --topics 10000", 0.5),
    ("To those topics in turns of 100 messages", "send --queues 1 --topics 10000 --burst 100", 1.0),
    ("Sends from 1,000 clients in turn", "send --clients 1000", 0.3),
    ("From those clients in turns of 100 messages", "send --clients 1000 --burst 100", 1.0),
    ("One send at a time", "send --in-flight 1", 0.02),
    ("One at a time, to 10,000 topics", "send --in-flight 1 --queues 1 --topics 10000", 0.02),
    ("One at a time, from 1,000 clients", "send --in-flight 1 --clients 1000", 0.02),
    ("Consuming the usual backlog", "consume", 1.0),
    ("Consuming one of ten times its size", "consume", 10.0),
]


def measure_shapes(options: Options, results: Results) -> None:
    for title, job, scale in SHAPES:
        messages = max(int(options.most_messages * scale), 1)
        # A large backlog gets a broker for each run, so that the disk need hold only one.
        sites, runs_on_each = (options.runs, 1) if scale >= 10 else (1, options.runs)
        runs = []
        for _ in range(sites):
            with Site(options) as site:
                start_apogee(site, Mode.ASYNC)
                runs += [timed(site, Sdk(site), job, messages) for _ in range(runs_on_each)]
        results.put(title, runs)
