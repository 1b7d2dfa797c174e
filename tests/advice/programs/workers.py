"""usage: workers.py COUNT MIB ROUNDS    A pool whose workers inherit one table from their parent."""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

from work import compute, filled, rounds


def work(count: int) -> None:
    for _ in rounds(count):
        compute()


workers, mib, count = map(int, sys.argv[1:])
table = filled(mib)
with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
    list(pool.map(work, [count] * workers))
