"""The tables and the charts of docs/performance.md."""

import re
from collections.abc import Iterable
from math import floor, log10
from pathlib import Path
from statistics import median

from .chart import bars
from .large_log import FILLS, NO_BROKER, PHASES, RESTART, pauses_during
from .pauses import LOADS
from .results import Results, key
from .shapes import SHAPES
from .works import (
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
    lines = ["| " + " | ".join(row) + " |" for row in [header, *rows] if any(row[1:])]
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
    target = targets[peer]
    places = 2 if round(ratio, 1) == target else 1
    return f"{ratio:.{places}f}×, {'meets' if ratio >= target else '**misses**'} {target:g}×"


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
    return _table(header, (row for row in cells if row[1]))


def _chart(title: str, rows: list[Row]) -> str:
    groups = [
        (
            name,
            {NAMES[it]: (median(runs[it]), _number(median(runs[it]))) for it in runs if runs[it]},
        )
        for name, runs, _ in rows
        if runs["apogee"]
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


def _grid(results: Results, corner: str, names: Iterable[str], titles: dict[str, str]) -> str:
    rows = ([name, *(_spread(results.get(name, figure)) for figure in titles)] for name in names)
    return _table([corner, *titles.values()], rows)


def _replay(results: Results) -> str:
    header = ["When", "Send p50, ms", "Send p99, ms", "The witness's p99, ms"]
    rows = (
        [
            phase,
            *(_spread(results.get(phase, it)) for it in ("p50_ms", "p99_ms")),
            _spread(results.get(pauses_during(phase), "p99_ms")),
            *(_spread(results.get(phase, it)) for it in ("read_mb", "removed_segments")),
        ]
        for phase in (*PHASES, NO_BROKER)
    )
    return _table([*header, "Read from disk, MB", "Segments removed"], rows)


def write(results: Results, docs: Path) -> None:
    """Replaces what lies between `<!-- name -->` and `<!-- end -->` in the page."""
    rates = [_row(results, it, "messages_per_second", it.targets) for it in THROUGHPUT]
    cpu = [
        _row(results, it, "cpu_us", {"rocketmq": STOCK_CPU_TARGET} if it is STOCK else {})
        for it in THROUGHPUT
    ]
    tables = {
        "pauses": _grid(
            results,
            "Beside it runs",
            LOADS,
            {"p99_ms": "Its p99 lateness, ms", "late_percent": "Over 1 ms late, %"},
        ),
        "throughput": _comparison("Messages a second", rates, True),
        "cpu": _comparison("The brokers' CPU for each message, µs", cpu, False),
        "costs": _comparison("Less is better", _costs(results), False),
        "shapes": _grid(
            results,
            "Work",
            (title for title, _, _ in SHAPES),
            {
                "messages_per_second": "Messages a second",
                "cpu_us": "The broker's CPU for each, µs",
                "memory_mb": "Its memory, MB",
            },
        ),
        "filling": _grid(
            results,
            "Filling it with",
            FILLS,
            {
                "mb_per_second": "Written, MB/s",
                "plain_mb_per_second": "A plain write just before, MB/s",
                "share": "Share, % (target 80)",
                "busy": "Cores busy, %",
                "stolen": "Stolen by the host, %",
            },
        ),
        "restart": _facts(
            results, RESTART, {"ms": "From a start after `kill -9` at work to serving again, ms"}
        ),
        "replay": _replay(results),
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
