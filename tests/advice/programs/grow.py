"""usage: grow.py MIB SECONDS    Grows steadily to that size, mostly asleep."""

import sys
import time

from work import filled

mib, seconds = int(sys.argv[1]), float(sys.argv[2])
held = []
for _ in range(mib):
    held.append(filled(1))
    time.sleep(seconds / mib)
