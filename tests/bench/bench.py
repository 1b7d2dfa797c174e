#!/usr/bin/env python3
"""usage: bench.py METER SECTION...

Runs as root inside tests/rig/cluster, and prints one line of `section, case, meter, figure` for
each measurement. scripts/bench starts the clusters and lays out the tables.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

MIB = 1 << 20
PLUGSTACK = Path(os.environ["RIG_DIR"], "plugstack.conf")
METER = sys.argv[1]
IS_OURS = METER.startswith("steptally")
SRUN = ["as-user", "srun", "--quiet", "--overcommit", "--cpu-bind=none"]
# Seconds to settle, and then to measure. steptally spends its burst on a new job, and goes on to
# read a busy one's page tables every 30 s. The rates here are those that last.
BRIEF = (6, 5) if IS_OURS else (1, 5)
LONG = (60, 30) if IS_OURS else BRIEF


def emit(section: str, case: str, figure: str, meter: str = METER) -> None:
    print(json.dumps({"section": section, "case": case, "meter": meter, "figure": figure}), flush=True)


def cpu_seconds(pid: int) -> float:
    return time.clock_gettime((~pid << 3) | 2)


def anonymous_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text(errors="replace")
    return int(status.split("RssAnon:")[1].split()[0]) * 1024


@contextmanager
def plugin(options: str | None) -> Iterator[None]:
    """Adds options to the plugin's line, or with None removes the line."""
    usual = PLUGSTACK.read_text()
    PLUGSTACK.write_text("" if options is None else f"{usual.strip()} {options}\n")
    try:
        yield
    finally:
        PLUGSTACK.write_text(usual)


class Job:
    """A step that runs until its input is closed."""

    def __init__(self, command: str, memory: str = "8G", tasks: int = 1) -> None:
        script = f"[ $SLURM_PROCID = 0 ] && echo job $SLURM_JOB_ID $PPID $$; exec {command}"
        arguments = [*SRUN, f"--mem={memory}", f"--ntasks={tasks}", "sh", "-c", script]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(arguments, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True)
        self.id, self.stepd, self.task = (int(word) for word in self.expect("job ").split()[1:])

    def expect(self, start: str) -> str:
        assert self.process.stdout is not None
        return next(line for line in self.process.stdout if line.startswith(start))

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()

    def record(self) -> dict[str, Any]:
        report = subprocess.check_output(["steptally", "report", str(self.id), "--json"])
        record: dict[str, Any] = json.loads(report)["steps"][0]["nodes"][0]
        return record


def rate_ms(pids: list[int], seconds: tuple[int, int] = BRIEF) -> float:
    """Milliseconds of CPU a second."""
    time.sleep(seconds[0])
    before, start = sum(map(cpu_seconds, pids)), time.monotonic()
    time.sleep(seconds[1])
    return 1000 * (sum(map(cpu_seconds, pids)) - before) / (time.monotonic() - start)


def true_bytes(task: int) -> int:
    """The sum of the proportional shares of a task and its children, which are at rest."""
    pids = [str(task), *Path(f"/proc/{task}/task/{task}/children").read_text().split()]
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(text.split("Pss_Anon:")[1].split()[0]) for text in rollups) * 1024


def figures_of(load: str, memory: str = "1G") -> dict[str, float]:
    """The highest value that the load's processes print for each of its figures."""
    output = subprocess.check_output([*SRUN, f"--mem={memory}", "load", *load.split()], stderr=subprocess.DEVNULL)
    pairs = sorted((name, float(value)) for _, name, value in map(str.split, output.decode().splitlines()))
    return dict(pairs)


def alternate(rounds: int, settings: list[str | None], measure: Callable[[], Any]) -> list[list[Any]]:
    """Takes turns between settings of the plugin, so that the machine's drift hits all alike."""
    results: list[list[Any]] = [[] for _ in settings]
    for _ in range(rounds):
        for result, setting in zip(results, settings, strict=True):
            with plugin(setting):
                result.append(measure())
    return results


def cost_of(section: str, case: str, load: str, seconds: tuple[int, int] = BRIEF) -> None:
    with Job(f"load {load}") as job:
        job.expect("ready")
        if METER == "prmon":
            command = ["prmon", "--pid", str(job.task), "--interval", "1"]
            quiet = subprocess.DEVNULL
            libraries = {"LD_LIBRARY_PATH": str(PLUGSTACK.with_name("prefix") / "bin")}
            with subprocess.Popen(command, stdout=quiet, stderr=quiet, env=os.environ | libraries) as prmon:
                rate = rate_ms([prmon.pid])
                assert prmon.poll() is None, "prmon has exited"
                prmon.kill()
        else:
            rate = rate_ms([job.stepd], seconds)
        emit(section, case, f"{rate:.1f}")
        truth = true_bytes(job.task) if IS_OURS else 0
    if IS_OURS:
        record = job.record()
        memory, whole_life = record["memory"], record["effort"]["cpu_seconds"]
        low, best, high = (memory[f"peak{part}_bytes"] / MIB for part in ("_min", "", "_max"))
        job_name = case.partition(", ms")[0]
        emit("peak", job_name, f"{best:.0f} ({low:.0f} to {high:.0f}); true {truth / MIB:.0f}")
        emit("CPU from start to exit", job_name, f"{whole_life:.2f} s in {record['elapsed_seconds']:.0f} s")


def cost() -> None:
    cost_of("cost", "2,000 idle processes", "idle 2000")
    cost_of("cost", "500 busy processes", "busy 500", LONG)
    cost_of("cost", "200 idle forks of 1 GB", "pool 200")


def reads() -> None:
    for name, seconds in figures_of("reads 2000").items():
        emit("reads", name, f"{seconds * 1e6:.1f}", "microseconds")


def scaling() -> None:
    for count in (1000, 10000):
        cost_of("scaling", f"{count:,} idle processes, ms of CPU a second", f"idle {count}", (30, 10))
    for tasks in (1, 64, 512):
        with Job("cat", tasks=tasks) as job:
            time.sleep(2)
        spent_ms = job.record()["effort"]["cpu_seconds"] * 1000
        emit("scaling", f"{tasks}-task step from start to exit, ms of CPU in all", f"{spent_ms:.0f}")
    with ExitStack() as stack:
        jobs = [stack.enter_context(Job("load idle 10", "100M")) for _ in range(63)]
        stepds = [job.stepd for job in jobs]
        emit("scaling", "63 idle steps, ms of CPU a second in all", f"{rate_ms(stepds):.1f}")
        before = sum(map(cpu_seconds, stepds))
        seconds = figures_of("forks 50000")["seconds"]
        rate = 1000 * (sum(map(cpu_seconds, stepds)) - before) / seconds
        emit("scaling", "The same, while a 64th forks 50,000 times", f"{rate:.1f}")


def slower(without: list[float], loaded: list[float]) -> str:
    """Each round's run is compared with the same round's."""
    percents = [100 * (after / before - 1) for before, after in zip(without, loaded, strict=True)]
    return f"{statistics.median(percents):+.1f}% ({min(percents):+.1f} to {max(percents):+.1f})"


def forks() -> None:
    def seconds(setting: str | None, load: str) -> float:
        with plugin(setting):
            return figures_of(f"{load} 50000")["seconds"]

    rounds = [(seconds(None, "counted-forks"), seconds(None, "forks"), seconds("", "forks")) for _ in range(5)]
    counted, without, loaded = map(list, zip(*rounds, strict=True))
    emit("slowdown", "50,000 forks", slower(without, loaded))
    emit("slowdown", "The same with no plugin, and a bare perf counter", slower(without, counted))


def slowdown() -> None:
    settings = {"no plugin": None, "default": ""} | ({"quiet": "mode=quiet"} if "cgroup" in METER else {})
    results = alternate(5, list(settings.values()), lambda: figures_of("spin 40000"))
    for name, runs in zip(settings, results, strict=True):
        off_cpu, p999, worst = (
            statistics.median(run[key] for run in runs) for key in ("off_cpu_share", "p999_delay", "worst_delay")
        )
        delays = f"off its CPU {100 * off_cpu:.2f}%; p99.9 {p999 * 1e6:.0f} µs; worst {worst * 1e6:.0f} µs"
        emit("slowdown", f"Pinned loops on all cores, {name}", delays)
    without, loaded = ([run["seconds"] for run in runs] for runs in results[:2])
    emit("slowdown", "The loops' run time", slower(without, loaded))
    with Job("load spin 300000") as job:
        job.expect("figure ")
    record = job.record()
    share = record["effort"]["cpu_seconds"] / record["elapsed_seconds"] / len(os.sched_getaffinity(0))
    emit("slowdown", "Our share of the loops' cores", f"{100 * share:.2f}% in {record['elapsed_seconds']:.0f} s")


def stall() -> None:
    results = alternate(5, [None, ""], lambda: figures_of("mmaps 16000", "20G"))
    for name, runs in zip(("no plugin", "default"), results, strict=True):
        for kind in ("delay", "block"):
            times = ", ".join(f"{run[f'worst_{kind}'] * 1000:.1f}" for run in runs)
            emit("slowdown", f"Worst mmap {kind} of a 16 GB process, {name}", f"{times} ms")


def launch() -> None:
    script = 'for i in 1 2 3 4 5 6 7 8; do a=$(date +%s%N); srun true; echo $(($(date +%s%N) - a)); done'

    def times_ms() -> list[float]:
        output = subprocess.check_output(["as-user", "salloc", "-Q", "sh", "-c", script], stderr=subprocess.DEVNULL)
        time.sleep(1.5)  # The kernel turns perf off again a second after its last use.
        return [int(line) / 1e6 for line in output.split()]

    without, loaded = alternate(15, [None, ""], times_ms)
    for case, part in (("`srun true`", slice(1, None)), ("The first on an idle node", slice(1))):
        before, after = (statistics.median(ms for run in runs for ms in run[part]) for runs in (without, loaded))
        emit("slowdown", case, f"{after - before:+.1f} ms on {before:.0f}")


def footprint() -> None:
    def held(load: str) -> tuple[int, int]:
        with Job(f"load {load}") as job:
            job.expect("ready")
            time.sleep(2)
            return anonymous_bytes(job.stepd), len(os.listdir(f"/proc/{job.stepd}/fd"))

    with plugin(None):
        base_bytes, base_descriptors = held("idle 1")
    for case, load in (("2 processes", "idle 1"), ("10,000 idle", "idle 10000"), ("1,000 busy", "busy 1000")):
        held_bytes, descriptors = held(load)
        emit("footprint", case, f"{(held_bytes - base_bytes) / MIB:.1f} MiB, {descriptors - base_descriptors} fds")


def churn() -> None:
    with Job("load churn 1000000") as job:
        job.expect("ready")
        early = anonymous_bytes(job.stepd)
        job.expect("ready")
        growth = anonymous_bytes(job.stepd) - early
    emit("footprint", "From 100,000 to 1,000,000 short processes", f"{growth / 1024:+.0f} KiB")


SECTIONS = {it.__name__: it for it in (cost, reads, scaling, forks, slowdown, stall, launch, footprint, churn)}

for section in sys.argv[2:]:
    SECTIONS[section]()
