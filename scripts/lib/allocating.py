#!/usr/bin/env python3
"""usage: allocating.py [measure]

Allocates, frees and forks, for scripts/bench-limits to run on other allocators. With `measure` it
prints the most that its processes held, by the kernel's shares of their dirty pages, and the most
that they had given back with MADV_FREE.
"""

import json
import os
import sys
import time
from pathlib import Path

MIB = 1 << 20
BLOCK_BYTES = 64 << 10
WORKERS = 3
most = {"peak_bytes": 0, "lazy_bytes": 0}


def blocks(mib: int) -> list[bytes]:
    return [b"x" * (BLOCK_BYTES + index % 7) for index in range(mib * MIB // BLOCK_BYTES)]


def rollup_bytes(pid: int, key: str) -> int:
    for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
        if line.startswith(f"{key}:"):
            return int(line.split()[1]) * 1024
    sys.exit(f"smaps_rollup has no {key}; it needs Linux 6.0")


def rest(workers: list[int]) -> None:
    """Memory in use is highest at these moments."""
    if sys.argv[1:] == ["measure"]:
        pids = [os.getpid(), *workers]
        most["peak_bytes"] = max(most["peak_bytes"], sum(rollup_bytes(it, "Pss_Dirty") for it in pids))
        most["lazy_bytes"] = max(most["lazy_bytes"], rollup_bytes(pids[0], "LazyFree"))
    time.sleep(0.2)


def let_allocator_purge() -> None:
    """Both allocators give pages back only during later calls."""
    for _ in range(20):
        time.sleep(0.01)
        for size in range(1000):
            bytes(40_000 + size)


def with_workers() -> None:
    (ready, say_ready), (dismissed, dismiss) = os.pipe(), os.pipe()
    workers = []
    for _ in range(WORKERS):
        if (pid := os.fork()) == 0:
            os.close(dismiss)
            own = blocks(30)
            os.write(say_ready, own[0][:1])
            os.read(dismissed, 1)
            os._exit(0)
        workers.append(pid)
        os.read(ready, 1)
    rest(workers)
    os.close(dismiss)
    for pid in workers:
        os.waitpid(pid, 0)


kept = blocks(60)
for _ in range(2):
    freed = blocks(120)
    rest([])
    del freed
    let_allocator_purge()
    with_workers()
if sys.argv[1:] == ["measure"]:
    print("truth", json.dumps(most))
