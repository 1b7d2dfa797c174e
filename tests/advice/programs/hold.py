"""usage: hold.py MIB ROUNDS [PAUSE_SECONDS]    Holds memory and computes, pausing after each round."""

import sys
import time

from work import compute, filled, rounds

held = filled(int(sys.argv[1]))
for _ in rounds(int(sys.argv[2])):
    compute()
    if sys.argv[3:]:
        time.sleep(float(sys.argv[3]))
