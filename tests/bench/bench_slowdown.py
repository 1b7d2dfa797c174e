"""What the job feels: its own CPU time, interrupts, delays and the time that a step takes to start."""

import math
import os
import statistics
import subprocess
import time
from functools import partial
from pathlib import Path

from bench_jobs import HAS_CGROUP, Job, alternate, emit, figures_of, wake_ups

PAIRS = int(os.environ.get("PAIRS", "60"))
WORK = {"Threads": "threads 4000", "Forks": "forks 600", "Page faults": "faults 100", "Pipes": "pipes 30000"}
WATCHED_SECONDS = 5


def median_and_interval(values: list[float], unit: str) -> str:
    """The 95% interval is the sign test's, which assumes nothing of the distribution."""
    ordered = sorted(values)
    outside = max(0, math.floor((len(values) - 1.96 * math.sqrt(len(values))) / 2) - 1)
    return f"{statistics.median(values):+.1f}{unit} ({ordered[outside]:+.1f} to {ordered[-1 - outside]:+.1f})"


def settings() -> dict[str, str]:
    return {"": ""} if HAS_CGROUP else {"": "", ", perf=off": "perf=off"}


def slowdown() -> None:
    for case, load in WORK.items():
        without, *loaded = alternate(PAIRS, [None, *settings().values()], partial(figures_of, load))
        for name, runs in zip(settings(), loaded, strict=True):
            pairs = zip(without, runs, strict=True)
            percents = [100 * (after["cpu_seconds"] / before["cpu_seconds"] - 1) for before, after in pairs]
            emit("slowdown", case + name, median_and_interval(percents, "%"))


def interrupts_so_far() -> int:
    """Those by which one CPU has another do work: function calls, IRQ work and TLB shootdowns."""
    rows = (line.split() for line in Path("/proc/interrupts").read_text().splitlines())
    kinds = ("CAL:", "IWI:", "TLB:")
    return sum(int(word) for row in rows if row[0] in kinds for word in row[1:] if word.isdigit())


def interrupts() -> None:
    def rates() -> tuple[float, float]:
        with Job("load compute 100", tasks=len(os.sched_getaffinity(0))) as job:
            job.expect("ready")
            job.wait_until_aged(10)
            before = interrupts_so_far(), wake_ups(job.stepd)
            time.sleep(WATCHED_SECONDS)
            after = interrupts_so_far(), wake_ups(job.stepd)
        return (after[0] - before[0]) / WATCHED_SECONDS, (after[1] - before[1]) / WATCHED_SECONDS

    named = {", no plugin": None} | settings()
    for name, runs in zip(named, alternate(3, list(named.values()), rates), strict=True):
        sent, woken = (statistics.median(column) for column in zip(*runs, strict=True))
        emit("interrupts", f"A second, all cores computing{name}", f"{sent:.1f} between CPUs, {woken:.1f} wake-ups")


def jitter() -> None:
    named = {"no plugin": None, "default": ""} | ({"quiet": "mode=quiet"} if HAS_CGROUP else {})
    results = alternate(5, list(named.values()), lambda: figures_of("spin 40000"))
    for name, runs in zip(named, results, strict=True):
        off_cpu, p999, worst = (
            statistics.median(run[key] for run in runs) for key in ("off_cpu_share", "p999_delay", "worst_delay")
        )
        delays = f"off its CPU {100 * off_cpu:.2f}%; p99.9 {p999 * 1e6:.0f} µs; worst {worst * 1e6:.0f} µs"
        emit("delays", f"Pinned loops on all cores, {name}", delays)


def stall() -> None:
    results = alternate(5, [None, ""], lambda: figures_of("mmaps 16000", "20G"))
    for name, runs in zip(("no plugin", "default"), results, strict=True):
        for kind in ("delay", "block"):
            times = ", ".join(f"{run[f'worst_{kind}'] * 1000:.1f}" for run in runs)
            emit("delays", f"Worst mmap {kind} of a 16 GB process, {name}", f"{times} ms")


def launch() -> None:
    # The kernel turns perf off again a second after its last use.
    timed = "a=$(date +%s%N); srun true; echo $(($(date +%s%N) - a))"
    script = f"sleep 1.2; for i in $(seq 16); do {timed}; done"
    # These tell which part of the time is whose.
    parts = {", loaded and measuring nothing": "partitions=none", ", no cgroup or perf": "cgroup=off perf=off"}
    named = settings() | (parts if os.environ["RIG_MEMORY_CGROUP"] == "steptally" else {})

    def times_ms() -> tuple[float, float]:
        output = subprocess.check_output(["as-user", "salloc", "-Q", "sh", "-c", script], stderr=subprocess.DEVNULL)
        first, *later = (int(line) / 1e6 for line in output.split())
        return statistics.median(later), first

    without, *loaded = alternate(PAIRS // 2, [None, *named.values()], times_ms)
    for name, runs in zip(named, loaded, strict=True):
        for index, case in enumerate(("`srun true`", "The first on an idle node")):
            longer = [after[index] - before[index] for before, after in zip(without, runs, strict=True)]
            usual = statistics.median(run[index] for run in without)
            emit("launch", case + name, f"{median_and_interval(longer, ' ms')} on {usual:.0f}")
