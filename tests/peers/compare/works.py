"""What is compared: each client's job, and by how much ApogeeMQ is meant to win."""

from dataclasses import dataclass, field

from .servers import Mode


@dataclass(frozen=True)
class Work:
    title: str
    mode: Mode
    # By server. ApogeeMQ's is for `apogee bench`, unless `is_stock`. Of several with `|`
    # between them, the fastest counts.
    jobs: dict[str, str]
    targets: dict[str, float] = field(default_factory=dict)
    is_stock: bool = False
    # Messages a second, where it is latency that counts.
    rate: int = 0

    @property
    def reads(self) -> bool:
        return self.jobs["apogee"] in ("consume", "read")


PIPELINED = {
    "apogee": "send",
    "rocketmq": "send in_flight=256|send in_flight=4096",
    "kafka": "send batched=1",
}
SINGLE = {server: job for server, job in PIPELINED.items() if server != "kafka"}
BATCHED = {"apogee": "send", "rocketmq": "send batch=100 in_flight=16"}
BATCHES = "The same, against RocketMQ's batches of 100"
STOCK = Work(
    "The stock Java client's async sends",
    Mode.ASYNC,
    dict.fromkeys(SINGLE, PIPELINED["rocketmq"]),
    {"rocketmq": 2},
    is_stock=True,
)

THROUGHPUT = [
    Work("Pipelined sends, `ASYNC_FLUSH`", Mode.ASYNC, PIPELINED, {"rocketmq": 10, "kafka": 2}),
    Work(BATCHES, Mode.ASYNC, BATCHED),
    Work("Pipelined sends, `SYNC_FLUSH`", Mode.SYNC, PIPELINED, {"rocketmq": 10, "kafka": 2}),
    Work(BATCHES, Mode.SYNC, BATCHED),
    Work(
        "Pipelined sends, synced on a master and a slave", Mode.REPLICATED, SINGLE, {"rocketmq": 7}
    ),
    Work(BATCHES, Mode.REPLICATED, BATCHED),
    Work(
        "One send at a time",
        Mode.ASYNC,
        {
            "apogee": "send --in-flight 1",
            "rocketmq": "send in_flight=1",
            "kafka": "send in_flight=1",
        },
        {"rocketmq": 4},
    ),
    Work(
        "Transactions, 64 at a time",
        Mode.ASYNC,
        {"apogee": "txn --in-flight 64", "rocketmq": "txn in_flight=64"},
        {"rocketmq": 5},
    ),
    Work("Consuming with acks", Mode.ASYNC, dict.fromkeys(SINGLE, "consume"), {"rocketmq": 2.5}),
    Work(
        "Reading with a cursor",
        Mode.ASYNC,
        dict.fromkeys(PIPELINED, "read"),
        {"rocketmq": 3, "kafka": 1.5},
    ),
    STOCK,
]

LATENCY = [
    Work(
        "Send p99 at 5,000 a second, ms",
        Mode.ASYNC,
        {"apogee": "send --rate 5000", "rocketmq": "send rate=5000", "kafka": "send rate=5000"},
        {"rocketmq": 5, "kafka": 2},
        rate=5000,
    ),
    Work(
        "Send p99 at 100,000 a second, ms",
        Mode.ASYNC,
        {"apogee": "send --rate 100000"},
        rate=100_000,
    ),
]

PAUSE = Work(
    "Pause in sends when the master is killed, ms",
    Mode.FAILOVER,
    {"apogee": "send --rate 500 --timeout 60s", "rocketmq": "pause"},
    {"rocketmq": 20},
)

MEMORY_TARGETS = {"rocketmq": 15.0, "kafka": 10.0}
STOCK_CPU_TARGET = 5.0
