"""The figures of each run, kept in a file so that a part can be measured again by itself."""

import json
from pathlib import Path

from .clients import Figures
from .works import Work


def key(server: str, work: Work) -> str:
    """Works that ask the same of a server share their runs."""
    return f"{server} {work.mode.value}: {work.jobs.get(server)}"


class Results:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._runs: dict[str, list[Figures]] = json.loads(path.read_text()) if path.exists() else {}

    def put(self, name: str, runs: list[Figures]) -> None:
        shown = [{figure: round(it, 2) for figure, it in run.items()} for run in runs]
        print(name, *shown, sep="\n  ", flush=True)
        self._runs[name] = runs
        self._path.write_text(json.dumps(self._runs, indent=1))

    def get(self, name: str, figure: str) -> list[float]:
        return [run[figure] for run in self._runs.get(name, [])]
