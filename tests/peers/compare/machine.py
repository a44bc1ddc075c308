"""What the machine gives a plain program."""

import os
import socket
import statistics
import time
from collections.abc import Callable
from pathlib import Path

from .clients import Figures


def write_rate(folder: Path, size: int) -> float:
    """Bytes a second for a new file of that size, with a sync at its end."""
    chunk, path = os.urandom(1 << 20), folder / "plain"
    os.sync()
    with path.open("wb", buffering=0) as file:
        started = time.monotonic()
        written = sum(file.write(chunk) for _ in range(max(size >> 20, 1)))
        os.fdatasync(file.fileno())
        seconds = time.monotonic() - started
    path.unlink()
    return written / seconds


def _median_ms(action: Callable[[], object]) -> float:
    times = []
    for _ in range(2000):
        started = time.monotonic()
        action()
        times.append(time.monotonic() - started)
    return statistics.median(times) * 1e3


def _sync_ms(folder: Path) -> float:
    path = folder / "plain"
    with path.open("wb", buffering=0) as file:

        def append() -> None:
            file.write(bytes(1024))
            os.fdatasync(file.fileno())

        median = _median_ms(append)
    path.unlink()
    return median


def _round_trip_ms() -> float:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        near = socket.create_connection(listener.getsockname())
        far, _ = listener.accept()
    child = os.fork()
    if child == 0:
        near.close()
        while message := far.recv(1024):
            far.sendall(message)
        os._exit(0)
    far.close()
    with near:
        median = _median_ms(lambda: (near.send(bytes(1024)), near.recv(1024, socket.MSG_WAITALL)))
    os.waitpid(child, 0)
    return median


def limits(folder: Path, size: int) -> Figures:
    return {
        "write_mb_per_second": write_rate(folder, size) / 1e6,
        "sync_ms": _sync_ms(folder),
        "round_trip_ms": _round_trip_ms(),
    }
