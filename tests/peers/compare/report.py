"""The tables and the charts of docs/performance.md."""

import re
from collections.abc import Iterable
from math import floor, log10
from pathlib import Path
from statistics import median

from .chart import bars
from .pauses import LOADS
from .results import Results, key
from .shapes import LARGE_LOG, SHAPES
from .works import (
    BATCHES,
    LATENCY,
    MEMORY_TARGETS,
    PAUSE,
    STOCK,
    STOCK_CPU_TARGET,
    THROUGHPUT,
    Work,
)

NAMES = {"apogee": "ApogeeMQ", "rocketmq": "RocketMQ", "kafka": "Kafka"}
PEERS = ["rocketmq", "kafka"]

# A title, each server's runs, and by how many times ApogeeMQ is meant to be better than each peer.
Row = tuple[str, dict[str, list[float]], dict[str, float]]


def _number(value: float) -> str:
    """Three digits."""
    places = 2 - floor(log10(value)) if value else 0
    return f"{round(value, places):,.{max(places, 0)}f}"


def _spread(runs: list[float]) -> str:
    if len(runs) < 2:
        return "".join(map(_number, runs))
    return f"{_number(median(runs))} ({_number(min(runs))}–{_number(max(runs))})"


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    """Without the rows that have not been measured."""
    lines = ["| " + " | ".join(row) + " |" for row in [header, *rows] if row[1]]
    if len(lines) == 1:
        return "No figures have been recorded."
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _verdict(row: Row, peer: str, more_is_better: bool) -> str:
    _, runs, targets = row
    if not runs["apogee"] or not runs[peer]:
        return ""
    ratio = (median(runs["apogee"]) / median(runs[peer])) ** (1 if more_is_better else -1)
    if peer not in targets:
        return f"{ratio:.1f}×"
    return f"{ratio:.1f}×, {'meets' if ratio >= targets[peer] else '**misses**'} {targets[peer]:g}×"


def _comparison(title: str, rows: list[Row], more_is_better: bool) -> str:
    header = [title, *NAMES.values(), *(f"Against {NAMES[peer]}" for peer in PEERS)]
    cells = [
        [
            row[0],
            *map(_spread, row[1].values()),
            *(_verdict(row, it, more_is_better) for it in PEERS),
        ]
        for row in rows
    ]
    return _table(header, cells)


def _chart(title: str, rows: list[Row]) -> str:
    groups = [
        (
            name,
            {NAMES[it]: (median(runs[it]), _number(median(runs[it]))) for it in runs if runs[it]},
        )
        for name, runs, _ in rows
        if runs["apogee"] and name != BATCHES
    ]
    return bars(title, groups)


def _row(results: Results, work: Work, figure: str, targets: dict[str, float]) -> Row:
    return work.title, {it: results.get(key(it, work), figure) for it in NAMES}, targets


def _costs(results: Results) -> list[Row]:
    idle = {server: results.get(f"{server} idle", "memory_mb") for server in NAMES}
    return [
        *(_row(results, work, "p99_ms", work.targets) for work in LATENCY),
        _row(results, PAUSE, "max_ms", PAUSE.targets),
        ("A broker's memory when idle, MB", idle, MEMORY_TARGETS),
        (
            "Its most under pipelined sends, MB",
            _row(results, THROUGHPUT[0], "memory_mb", {})[1],
            MEMORY_TARGETS,
        ),
    ]


def _facts(results: Results, name: str, titles: dict[str, str]) -> str:
    rows = ([title, _spread(results.get(name, figure))] for figure, title in titles.items())
    return _table(["What", "Figure"], rows)


def write(results: Results, docs: Path) -> None:
    """Replaces what lies between `<!-- name -->` and `<!-- end -->` in the page."""
    rates = [_row(results, it, "messages_per_second", it.targets) for it in THROUGHPUT]
    cpu = [
        _row(results, it, "cpu_us", {"rocketmq": STOCK_CPU_TARGET} if it is STOCK else {})
        for it in THROUGHPUT
    ]
    shapes = (
        [title, *(_spread(results.get(title, it)) for it in ("messages_per_second", "memory_mb"))]
        for title, _, _ in SHAPES
    )
    pauses = (
        [title, *(_spread(results.get(title, it)) for it in ("p99_ms", "late_percent"))]
        for title in LOADS
    )
    tables = {
        "pauses": _table(["Beside it runs", "Its p99 lateness, ms", "Over 1 ms late, %"], pauses),
        "throughput": _comparison("Messages a second", rates, True),
        "cpu": _comparison("The brokers' CPU for each message, µs", cpu, False),
        "costs": _comparison("Less is better", _costs(results), False),
        "shapes": _table(["Work", "Messages a second", "The broker's memory, MB"], shapes),
        "large log": _facts(
            results,
            LARGE_LOG,
            {
                "log_mb_per_second": "Filling the log with sends, until it is on disk, MB/s",
                "plain_mb_per_second": "A plain write of as much, MB/s",
                "share": "The first as a share of the second, of which the target is 80, %",
                "restart_ms": "From `kill -9` in the middle of that to serving again, ms",
                "calm_p99_ms": "Send p99 at 5,000 a second, ms",
                "busy_p99_ms": "The same during a cold replay and retention, ms",
                "replayed_mb": "What the broker read from the disk meanwhile, MB",
                "removed_segments": "The segments that it removed meanwhile",
            },
        ),
        "machine": _facts(
            results,
            "machine",
            {
                "write_mb_per_second": "A sequential write of one run's size and a sync, MB/s",
                "sync_ms": "Appending 1 KB and syncing it, ms",
                "round_trip_ms": "A round trip of 1 KB between two processes on loopback, ms",
            },
        ),
    }
    page = (docs / "performance.md").read_text()
    for name, table in tables.items():
        section = f"<!-- {name} -->\n{table}\n<!-- end -->"
        page, count = re.subn(f"<!-- {name} -->.*?<!-- end -->", section, page, flags=re.DOTALL)
        if count != 1:
            raise ValueError(f"performance.md needs one place for the table {name!r}")
    (docs / "performance.md").write_text(page)
    (docs / "images").mkdir(exist_ok=True)
    (docs / "images/throughput.svg").write_text(_chart("Messages a second", rates))
    (docs / "images/costs.svg").write_text(_chart("Less is better", _costs(results)))
