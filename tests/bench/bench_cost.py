"""What measuring costs the meter: CPU time over a job's whole life, memory and descriptors."""

import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench_jobs import (
    HAS_CGROUP,
    IS_OURS,
    METER,
    MIB,
    RIG,
    Job,
    cpu_seconds,
    emit,
    figures_of,
    plugin,
    threads_ms,
    wake_ups,
)

LIFE_SECONDS = float(os.environ.get("LIFE", "60"))
SETTLING_SECONDS = 2
LOADS = {
    "idle": ("2,000 idle processes", "idle 2000"),
    "busy": ("500 busy processes", "busy 500"),
    "pool": ("200 idle forks of 1 GB", "pool 200"),
    "compute": ("One process that computes", "compute 500"),
    "idle-x10": ("20,000 idle processes", "idle 20000"),
    "busy-x10": ("5,000 busy processes", "busy 5000"),
}
MODEL_CPUS = 256
# The kernel adds up a counter of each CPU: in this many cache lines, each of which another CPU has.
VMSTAT_LINES, CPU_TIME_LINES, LINE_SECONDS = 14, 1, 100e-9


def anonymous_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text(errors="replace")
    return int(status.split("RssAnon:")[1].split()[0]) * 1024


def true_bytes(task: int) -> int:
    """The sum of the proportional shares of a task and its children, which are at rest."""
    pids = [str(task), *Path(f"/proc/{task}/task/{task}/children").read_text().split()]
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(text.split("Pss_Anon:")[1].split()[0]) for text in rollups) * 1024


@contextmanager
def prmon_if_meter(task: int) -> Iterator[int | None]:
    if METER != "prmon":
        yield None
        return
    command, quiet = ["prmon", "--pid", str(task), "--interval", "1"], subprocess.DEVNULL
    libraries = {"LD_LIBRARY_PATH": str(RIG / "prefix/bin")}
    with subprocess.Popen(command, stdout=quiet, stderr=quiet, env=os.environ | libraries) as prmon:
        yield prmon.pid
        assert prmon.poll() is None, "prmon has exited"
        prmon.kill()


def whole_life(name: str) -> None:
    case, load = LOADS[name]
    with Job(f"load {load}") as job, prmon_if_meter(job.task) as prmon:
        job.expect("filled")
        _, filled_ms = threads_ms(job.stepd)
        job.expect("ready")
        time.sleep(SETTLING_SECONDS)
        _, settled_ms = threads_ms(job.stepd)
        job.wait_until_aged(LIFE_SECONDS)
        slurms_ms, ours_ms = threads_ms(job.stepd)
        prmon_ms = 1000 * cpu_seconds(prmon) if prmon else 0
        truth, woken = (true_bytes(job.task), wake_ups(job.stepd)) if IS_OURS else (0, 0)
    spent_ms = job.stepd_ms() + prmon_ms
    emit("cost", case, round(spent_ms))
    if not IS_OURS:
        return
    record = job.record()
    effort = record["effort"]
    parts = {
        "slurmstepd's own threads": slurms_ms,
        "our start, and following the climb": filled_ms,
        "births": settled_ms - filled_ms,
        "at rest": ours_ms - settled_ms,
        "the step's end, Slurm's part and ours": spent_ms - slurms_ms - ours_ms,
    }
    for part, part_ms in parts.items():
        emit("profile", f"{case}: {part}", round(part_ms))
    low, best, high = (record["memory"][f"peak{part}_bytes"] / MIB for part in ("_min", "", "_max"))
    emit("peak in MiB", case, f"{best:.0f} ({low:.0f} to {high:.0f}); true {truth / MIB:.0f}")
    samples = effort["samples"] - effort["glances"]
    counts = f"{woken} wake-ups, {samples} samples, {effort['glances']} glances, {effort['reads']} reads"
    emit("operations", case, f"{counts}; longest gap {effort['longest_gap_seconds']:.1f} s")
    if name == "compute":
        model_large_node(spent_ms, samples)


def model_large_node(spent_ms: float, samples: int) -> None:
    """Each one-core step costs what this one did, but that the kernel sums over more CPUs."""
    lines = samples * (VMSTAT_LINES + (CPU_TIME_LINES if HAS_CGROUP else 0)) * MODEL_CPUS
    step_seconds = spent_ms / 1000 + lines * LINE_SECONDS
    share = step_seconds / LIFE_SECONDS
    emit("model", f"{MODEL_CPUS} one-core steps on {MODEL_CPUS} cores", f"{100 * share:.2f}% of the node")


def reads() -> None:
    for name, seconds in figures_of("reads 2000").items():
        emit("reads", name, f"{seconds * 1e6:.1f}", "microseconds")


def steps() -> None:
    for tasks in (1, 64, 512):
        with Job("cat", tasks=tasks) as job:
            time.sleep(2)
        spent_ms = job.record()["effort"]["cpu_seconds"] * 1000
        emit("steps", f"A step of {tasks} tasks and 2 s, our threads' ms", f"{spent_ms:.0f}")
    with ExitStack() as stack:
        jobs = [stack.enter_context(Job("load idle 10", "100M")) for _ in range(63)]
        figures_of("forks 50000")
        jobs[0].wait_until_aged(LIFE_SECONDS)
    spent_ms = sum(job.stepd_ms() for job in jobs) / len(jobs)
    emit("steps", "Each of 63 idle steps, while a 64th forks 50,000 times, ms", f"{spent_ms:.0f}")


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
