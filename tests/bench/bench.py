#!/usr/bin/env python3
"""usage: bench.py METER PART...

Runs as root inside tests/rig/cluster, and prints one line of `section, case, meter, figure` for
each measurement. scripts/bench starts the clusters and lays out the tables.
"""

import sys
from collections.abc import Callable
from functools import partial

from bench_cost import LOADS, churn, footprint, reads, steps, whole_life
from bench_gpus import gpus
from bench_slowdown import interrupts, jitter, launch, slowdown, stall

PARTS: dict[str, Callable[[], None]] = {name: partial(whole_life, name) for name in LOADS}
PARTS |= {it.__name__: it for it in (reads, steps, footprint, churn, slowdown, interrupts, jitter, stall, launch)}
PARTS["gpus"] = gpus

for part in sys.argv[2:]:
    PARTS[part]()
