"""The GC logs that a user gives: one for each JVM, perhaps rotated into several files."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from heaplab.logs.gc_pauses import GcLog, read_gc_log
from heaplab.logs.streams import describe_format, files_at
from memory.errors import InputError

_ROTATED = re.compile(r"(\.\d+)?(\.current)?(\.(gz|zst|zstd|lz4|bz2|xz))?$")


def _joined(parts: list[GcLog]) -> list[GcLog]:
    """Rotation reuses names, so the pauses' ids give the order. Files whose ids overlap are other JVMs'."""
    jvms: list[list[GcLog]] = []
    for part in sorted(parts, key=lambda part: part.pauses["id"][0] if len(part.pauses) else -1):
        for earlier in jvms:
            ids = earlier[-1].pauses["id"]
            # A concurrent cycle's pauses carry its id, which is older than those of the pauses around them.
            if not len(ids) or (
                len(part.pauses) and ids[0] < part.pauses["id"][0] and part.pauses["id"].max() > ids.max()
            ):
                earlier.append(part)
                break
        else:
            jvms.append([part])
    return [
        GcLog(
            np.concatenate([part.pauses for part in parts]),
            {name: fact for part in parts for name, fact in part.facts.items()},
        )
        for parts in jvms
    ]


def _with_rotated(path: Path) -> list[Path]:
    """HotSpot writes gc.log, and moves what is older to gc.log.0, gc.log.1 and so on."""
    if not path.is_file():
        return [path]
    older = re.compile(rf"{re.escape(path.name)}\.\d+")
    return [path, *sorted(each for each in path.parent.iterdir() if older.fullmatch(each.name))]


def read_gc_logs(paths: Iterable[Path]) -> list[GcLog]:
    by_name: dict[str, list[GcLog]] = defaultdict(list)
    for path in dict.fromkeys(each.resolve() for given in paths for each in _with_rotated(given)):
        logs = files_at(path)
        parts = {log.name: part for log in logs if (part := read_gc_log(log)).facts or len(part.pauses)}
        is_newly_rotated = _ROTATED.sub("", path.name) == path.name and len(_with_rotated(path)) > 1
        if not parts and not is_newly_rotated:
            found = describe_format(logs[0]) if logs else "an empty folder"
            raise InputError(
                f"{logs[0].name if logs else path} is "
                f"{found.replace('a unified GC log', 'a GC log that shows no pause')}. "
                "--gc-log takes what -Xlog:gc*:file=gc.log writes, and may be left out"
            )
        for name, part in parts.items():
            by_name[_ROTATED.sub("", name, 1)].append(part)
    return [jvm for parts in by_name.values() for jvm in _joined(parts)]
