"""A thread's state as kernels see it: where it allocates, its roots, and the work it has counted."""

from memory import work
from memory.kernel import Record, helper, inline, kernel, record_type
from memory.raw import call

LANES = 16
ROOT_SLOTS = 48
CLASS_TAGS = 32
BORN_COUNT_SHIFT = 36

# Reasons in `poll` for a kernel to return at the end of the current record.
WANTS_LOCAL_COLLECTION = 1  # the thread has spent its own allocation budget
WANTS_SPACE = 2  # the heap had no room, and the thread has dipped into headroom
WANTS_SERVICE = 4  # the program itself needs Python: a full buffer, a request for memory

THREAD = record_type(
    # The heap's layout, copied here to save an indirection.
    "base reference_bytes wide_strings region_shift regions pools marks kept stack "
    # Set by the collector: its allocation and barrier slow paths, and its own per-thread record.
    "lane_mask refill barrier_mask barrier collector "
    # Where the thread runs, and whose memory it is given: under JEP 157 that stays its first lgrp.
    "lgrp allocation_lgrp "
    # A call that must be made before the slice ends, because it holds objects that have no roots.
    "deferred_kernel deferred_argument "
    "index poll records_to_check records_per_check longest_chain",
    cursor=("i8", LANES),
    limit=("i8", LANES),
    born=("i8", CLASS_TAGS),  # objects << BORN_COUNT_SHIFT | bytes: one addition for each object
    roots=("i8", ROOT_SLOTS),
    work=("i8", 2 * work.KINDS),
    traffic=("i8", (3, work.MAX_LGRPS + 1)),
    objects_by_class=("i8", CLASS_TAGS),
    bytes_by_class=("i8", CLASS_TAGS),
    # A slice ends when the weighted sum of the work reaches the budget. The runtime chooses both.
    weights=("f8", work.KINDS),
    budget="f8",
)


@inline
def count(thread: Record, kind: int, amount: int) -> None:
    thread.work[kind] += amount


@kernel
def finish_deferred(thread: Record) -> None:
    deferred, thread.deferred_kernel = thread.deferred_kernel, 0
    call(deferred, thread, thread.deferred_argument, 0)


@helper
def count_births(thread: Record) -> None:
    """Move the packed allocation counters into the ordinary ones."""
    for tag in range(CLASS_TAGS):
        packed = thread.born[tag]
        if packed:
            objects, size = packed >> BORN_COUNT_SHIFT, packed & ((1 << BORN_COUNT_SHIFT) - 1)
            thread.born[tag] = 0
            thread.objects_by_class[tag] += objects
            thread.bytes_by_class[tag] += size
            thread.work[work.ALLOCATED_OBJECT] += objects
            thread.work[work.ALLOCATED_BYTE] += size


@helper
def _within_budget(thread: Record) -> bool:
    count_births(thread)
    thread.records_to_check = thread.records_per_check
    spent = 0.0
    for kind in range(work.KINDS):
        spent += thread.work[kind] * thread.weights[kind]
    return bool(spent < thread.budget)


@inline
def keep_going(thread: Record) -> bool:
    """Ask before each record. Once it says no, return: only rooted objects survive that."""
    if thread.poll:
        return False
    thread.records_to_check -= 1
    return bool(thread.records_to_check >= 0 or _within_budget(thread))
