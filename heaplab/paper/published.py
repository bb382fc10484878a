"""What the paper reports (section 3). Its megabytes are taken to be binary."""

from dataclasses import dataclass
from enum import StrEnum

THREAD_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64)
SERVERS, CORES = 4, 64
KMEANS_LEVELS_OFF_AT = (32, 40)


class Experiment(StrEnum):
    STANDALONE = "standalone"
    ALLOCATION = "allocation"
    CLUSTER = "cluster"
    LOCAL_HEAP = "local-heap"


@dataclass(frozen=True)
class Published:
    title: str
    speed_up_words: str
    speed_up: float
    """Of tlgc over base with all cores, standalone. The paper gives words; this is our reading."""
    speed_up_range: tuple[float, float]
    """What those words cover."""
    axis_top_per_second: float
    """The last tick of the figure's axis, in jobs a second. The curves themselves are not tabulated."""
    allocated_mib: dict[int, int]
    """By threads."""
    gb_per_min_per_node: dict[str, float]
    """By collector."""
    standalone_local_heap_mib: int
    cluster_local_heap_mib: int


JOBS = {
    "kmeans": Published(
        title="KMeans",
        speed_up_words="over 1.25x",
        speed_up=1.3,
        speed_up_range=(1.25, 1.5),
        axis_top_per_second=0.1,
        allocated_mib={1: 23_377, 64: 23_675},
        gb_per_min_per_node={"base": 7.41, "tlgc": 20.12},
        standalone_local_heap_mib=70,
        cluster_local_heap_mib=75,
    ),
    "wordcount": Published(
        title="WordCount",
        speed_up_words="almost 2x",
        speed_up=1.9,
        speed_up_range=(1.7, 2.05),
        axis_top_per_second=0.1,
        allocated_mib={1: 74_635, 64: 74_794},
        gb_per_min_per_node={"base": 31.17, "tlgc": 42.16},
        standalone_local_heap_mib=5,
        cluster_local_heap_mib=80,
    ),
    "terasort": Published(
        title="TeraSort",
        speed_up_words="no clear difference",
        speed_up=1.0,
        speed_up_range=(0.9, 1.1),
        axis_top_per_second=0.06,
        allocated_mib={1: 29_413, 64: 30_540},
        gb_per_min_per_node={"base": 9.53, "tlgc": 13.04},
        standalone_local_heap_mib=5,
        cluster_local_heap_mib=80,
    ),
}
