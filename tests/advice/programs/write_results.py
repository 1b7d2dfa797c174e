"""usage: write_results.py FILE MIB    Computes, and writes results that it never reads."""

import os
import sys

from work import compute, filled, rounds

block = filled(1)
with open(sys.argv[1], "wb") as file:
    for _ in rounds(int(sys.argv[2])):
        compute()
        file.write(block)
    file.flush()
    os.fsync(file.fileno())
