"""usage: mapped_lookups.py THOUSANDS FILE...    A worker for each file maps it and reads at random."""

import mmap
import multiprocessing
import random
import sys
from concurrent.futures import ProcessPoolExecutor

from work import rounds


def look_up(path: str) -> None:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as index:
        for _ in rounds(int(sys.argv[1]) * 10):
            sum(index[random.randrange(len(index))] for _ in range(100))


with ProcessPoolExecutor(len(sys.argv[2:]), multiprocessing.get_context("fork")) as pool:
    list(pool.map(look_up, sys.argv[2:]))
