"""The time and peak memory of whole processes."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

GRAPHKIT = Path(sys.executable).with_name("graphkit")
ROOT_PIPELINE = Path(__file__).resolve().parents[1] / "passes.yaml"

Command = Sequence[object]


class Measurement(NamedTuple):
    seconds: float
    mebibytes: float
    last_line: str


def measure(command: Command, folder: Path) -> Measurement | None:
    """None if the command fails. A child's peak starts at its parent's, so keep the parent small."""
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), cwd=folder, stdout=output, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        output.seek(0)
        lines = output.read().decode(errors="replace").splitlines() or [""]
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return None if status else Measurement(seconds, usage.ru_maxrss / unit, lines[-1])


def race(commands: Sequence[Command], folder: Path, rounds: int = 3) -> list[Measurement | None]:
    """Each command's quickest run. They take turns, so that a busy moment hits them alike."""
    runs: list[list[Measurement | None]] = [[] for _ in commands]
    for _ in range(rounds):
        for command, earlier in zip(commands, runs, strict=True):
            if None not in earlier:
                earlier.append(measure(command, folder))
                for written in folder.glob("*.costs.*"):
                    written.unlink()
    return [None if None in each else min(filter(None, each)) for each in runs]


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Markdown, as docs/benchmarks.md has it."""
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, ["---"] * len(header), *rows))
