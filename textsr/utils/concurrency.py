"""CPU counting, and an ordered map over threads. Pillow, ONNX Runtime and Tesseract release the GIL."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path, PurePosixPath

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")
_MAX_PENDING_ITEMS_PER_THREAD = 4


def _list_cgroup_directories() -> Iterator[Path]:
    """Yield the directories of this process's CPU cgroups and of their ancestors, for cgroup v1 and v2.

    In a container, the root of the hierarchy is the container's own cgroup, and the other directories may not exist.
    """
    try:
        entries = os.fsdecode(_CGROUP_MEMBERSHIP_FILE.read_bytes()).splitlines()
    except OSError:  # not Linux
        return
    for entry in entries:
        _, controllers, cgroup = entry.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            root = _CGROUP_ROOT / "cpu" if controllers else _CGROUP_ROOT
            relative_path = PurePosixPath(cgroup.lstrip("/"))
            yield from (root / path for path in (relative_path, *relative_path.parents))


def _read_cpu_quota(directory: Path) -> int | None:
    """Return the CPU quota of the cgroup at `directory`, rounded up to whole CPUs, or None if it has none."""
    try:
        names = ["cpu.max"] if (directory / "cpu.max").exists() else ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        quota, period = (int(value) for name in names for value in (directory / name).read_text().split())
    except (OSError, ValueError):  # an unlimited quota is "max" in v2, and -1 in v1
        return None
    return math.ceil(quota / period) if quota > 0 else None


def get_cpu_count() -> int:
    """Return the number of CPUs that this process can use, given its affinity and its cgroup quota."""
    affinity_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = filter(None, map(_read_cpu_quota, _list_cgroup_directories()))
    return min([affinity_count, *quotas])


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], thread_count: int | None = None
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items` in order, using `thread_count` threads (by default, one per CPU).

    `items` is consumed only a few items ahead of the results, which bounds the memory use. A signal does not
    wait for the calls that are running.
    """
    thread_count = thread_count or get_cpu_count()
    pool = ThreadPoolExecutor(thread_count)
    pending: deque[Future[Result]] = deque()
    is_interrupted = False
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > _MAX_PENDING_ITEMS_PER_THREAD * thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except (KeyboardInterrupt, SystemExit):
        is_interrupted = True
        raise
    finally:
        pool.shutdown(wait=not is_interrupted, cancel_futures=True)
