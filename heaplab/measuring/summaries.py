"""The figures of a record that come from a run's GC log and event log."""

from collections import Counter
from pathlib import Path
from typing import Any

import msgspec

from heaplab.logs.gc_pauses import CLEANUP, FULL, MIXED, REMARK, YOUNG, read_gc_log
from heaplab.logs.spark_events import TaskEnd, name_of
from heaplab.logs.streams import lines_of, on_disk

_KINDS = {"young": YOUNG, "mixed": MIXED, "full": FULL, "remark": REMARK, "cleanup": CLEANUP}


def summarise_gc(log: Path, start_s: float, end_s: float) -> dict[str, float]:
    """Of the pauses that ended between two uptimes."""
    pauses = read_gc_log(on_disk(log)).pauses
    pauses = pauses[(start_s * 1e3 <= pauses["ms"]) & (pauses["ms"] <= end_s * 1e3)]
    summed = {
        **{name: pauses["kind"] == kind for name, kind in _KINDS.items()},
        "pause_total_ms": pauses["duration_ms"],
        "survivor_copied_bytes": pauses["copied_to_young"].astype(int),
        "promoted_bytes": pauses["copied_to_old"][pauses["kind"] == YOUNG].astype(int),
        "pause_user_cpu_s": pauses["user_s"],
        "pause_system_cpu_s": pauses["system_s"],
    }
    return {name: round(values.sum().item(), 3) for name, values in summed.items()}


def summarise_events(log: Path) -> dict[str, Any]:
    totals: Counter[str] = Counter()
    stage_run_ms: Counter[int] = Counter()
    for line in lines_of(on_disk(log)):
        if name_of(line) != b"SparkListenerTaskEnd":
            continue
        task = msgspec.json.decode(line, type=TaskEnd)
        if metrics := task.task_metrics:
            stage_run_ms[task.stage_id] += metrics.executor_run_time
            totals.update(
                cpu_ms=metrics.executor_cpu_time // 10**6,
                shuffle_write_bytes=metrics.shuffle_write_metrics.shuffle_bytes_written,
                disk_spill_bytes=metrics.disk_bytes_spilled,
            )
    return {**totals, "stage_run_ms": [run_ms for _, run_ms in sorted(stage_run_ms.items())]}
