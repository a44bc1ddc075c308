"""The command line."""

import argparse
from pathlib import Path

from . import report
from .large_log import measure_large_log
from .machine import limits
from .measure import measure
from .pauses import measure_pauses
from .results import Results
from .servers import START, Mode
from .shapes import measure_shapes
from .site import Options

PARTS = [*(mode.value for mode in Mode), "shapes", "large-log", "machine", "pauses", "report"]


def main() -> None:
    parser = argparse.ArgumentParser(
        "run.sh", formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    for folder in ("--binaries", "--java"):
        parser.add_argument(folder, type=Path, required=True, help=argparse.SUPPRESS)
    add = parser.add_argument
    add("--scratch", type=Path, required=True, help="for the servers' data and results.json")
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="the others keep their results")
    add("--servers", nargs="+", choices=START, default=list(START), help="the same")
    add("--runs", type=int, default=3, help="how often each figure is measured")
    add("--seconds", type=float, default=4, help="how long a run should take")
    add("--messages", type=int, default=1_000_000, help="the most in one run")
    add("--warm-up", type=float, default=60, help="the seconds that a new JVM gets")
    add("--docs", type=Path, default=Path("docs"), help="the folder that has performance.md")
    given = parser.parse_args()

    scratch = given.scratch.resolve()
    scratch.mkdir(parents=True, exist_ok=True)
    folders = (given.binaries.resolve(), given.java.resolve(), scratch)
    options = Options(*folders, given.runs, given.seconds, given.warm_up, given.messages)
    results = Results(scratch / "results.json")
    for part in given.parts:
        if part == "shapes":
            measure_shapes(options, results)
        elif part == "large-log":
            measure_large_log(options, results)
        elif part == "machine":
            size = 1024 * options.most_messages
            results.put("machine", [limits(scratch, size) for _ in range(options.runs)])
        elif part == "pauses":
            measure_pauses(options, results)
        elif part == "report":
            report.write(results, given.docs)
        else:
            for server in given.servers:
                measure(options, results, server, Mode(part))


main()
