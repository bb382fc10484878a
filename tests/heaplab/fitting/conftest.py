import pytest

import heaplab
from tests.heaplab.fitting.sample_logs import as_log


@pytest.fixture
def fit(tmp_path):
    """Fit bytes or events, without a replay."""

    def run(log, gc_log=None, **options):
        (tmp_path / "events").write_bytes(log if isinstance(log, bytes) else as_log(log))
        (tmp_path / "gc.log").write_bytes(gc_log or b"")
        gc_logs = [tmp_path / "gc.log"] * (gc_log is not None)
        return heaplab.fit(tmp_path / "events", gc_logs, **{"replay": False, **options})

    return run
