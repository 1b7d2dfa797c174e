"""usage: spill.py MIB ROUNDS    Fills a buffer up to that size, but drops it for good on SIGUSR1."""

import signal
import sys
import time

from work import compute, filled, rounds

warnings: list[int] = []
signal.signal(signal.SIGUSR1, lambda number, _: warnings.append(number))
held: list[bytes] = []
while len(held) < int(sys.argv[1]) and not warnings:
    held.append(filled(1))
    time.sleep(0.005)
for _ in rounds(int(sys.argv[2])):
    if warnings and held:
        print("spilled")
        held.clear()
    compute()
