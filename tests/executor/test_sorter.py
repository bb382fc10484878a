"""A sorter holds bare addresses, in its queue and while it sorts. No collection may come between."""

from pathlib import Path

import pytest

import heaplab


def sums_after(use, folder):
    job = Path(__file__).parents[1] / "data/sorter_uses.py"
    options = {"gc": "g1", "threads": 1, "heap": "100m", "verify_heap": True, "quiet": True}
    return heaplab.run(job, parameters={"use": use}, out=folder / "run", **options).emulated.workload["sums"]


@pytest.mark.parametrize(
    ("use", "numbers"),
    [
        ("collection before the sort", range(1, 1001)),
        ("wasteful merges", range(1, 1001)),
        ("kernel outside a slice", range(1, 1002)),
        ("bad record", [*range(1, 500), *range(501, 1001)]),
    ],
)
def test_every_pair_that_was_emitted_is_combined(use, numbers, tmp_path):
    assert sums_after(use, tmp_path) == [[key, sum(n for n in numbers if n % 7 == key)] for key in range(7)]


@pytest.mark.parametrize("use", ["emitted again", "pumped again", "bad value"])
def test_a_sorter_that_has_ended_is_refused(use, tmp_path):
    with pytest.raises(heaplab.InputError, match="a sorter was used after"):
        sums_after(use, tmp_path)
