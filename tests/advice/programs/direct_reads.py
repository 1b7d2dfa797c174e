"""usage: direct_reads.py FILE SECONDS    Reads at random, past the cache, and so waits for the disk."""

import mmap
import os
import random
import sys

from work import MIB, rounds

file = os.open(sys.argv[1], os.O_RDONLY | os.O_DIRECT)
# O_DIRECT needs an aligned buffer.
buffer = mmap.mmap(-1, MIB)
blocks = os.fstat(file).st_size // MIB
# Disks differ too much for any one count to last a few seconds, so this always reports a rate.
for _ in rounds(1_000_000, float(sys.argv[2])):
    os.preadv(file, [buffer], random.randrange(blocks) * MIB)
