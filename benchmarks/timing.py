"""Timing whole `heaplab` processes."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_rss_bytes: float


def time_heaplab(arguments: str, environment: Mapping[str, str] = {}, one_core: bool = False) -> Timing:
    return time_python(["-m", "heaplab", *arguments.split()], environment, one_core)


def time_python(arguments: list[str], environment: Mapping[str, str] = {}, one_core: bool = False) -> Timing:
    """One process, in a scratch folder that takes its output."""
    command = [sys.executable, *arguments]
    if one_core:
        command = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0))), *command]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        started = time.perf_counter()
        child = subprocess.Popen(
            command, cwd=folder, env={**os.environ, **environment}, stdout=log, stderr=log
        )
        status = child.wait()
        seconds = time.perf_counter() - started
        if status:
            log.seek(0)
            sys.exit(f"{shlex.join(command)} failed:\n{log.read()}")
        results = [json.loads(path.read_text()) for path in Path(folder).glob("runs/*/result.json")]
    return Timing(seconds, max((result["host"]["peak_rss_bytes"] for result in results), default=0))


def in_turns(repeats: int, *measurements: Callable[[], float]) -> list[float]:
    """The median of each. Taking turns spreads a busy spell of the host over all of them."""
    rounds = [[measure() for measure in measurements] for _ in range(repeats)]
    return [median(column) for column in zip(*rounds, strict=True)]


def seconds_of(repeats: int, *commands: str) -> list[float]:
    return in_turns(repeats, *(lambda command=command: time_heaplab(command).seconds for command in commands))
