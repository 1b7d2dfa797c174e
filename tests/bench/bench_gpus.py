"""What reading GPUs costs, against the same step with `gpus=off`. The library is the stand-in."""

import json
import statistics
import subprocess
import time
from pathlib import Path

from bench_cost import LIFE_SECONDS, anonymous_bytes
from bench_jobs import MIB, SRUN, Job, alternate, cpu_seconds, emit, plugin


def helper() -> int:
    (pid,) = (it.parts[2] for it in Path("/proc").glob("[0-9]*/task/*/comm") if it.read_text() == "tally-listen\n")
    return int(pid)


def whole_life(count: int) -> None:
    case = f"{count} GPU{'s' if count > 1 else ''}"
    phases = f"$(seq -f '%g:50:1' 1001 {1000 + LIFE_SECONDS:.0f})"
    load = f"sh -c \"for it in $(seq -s ' ' 0 {count - 1}); do gpu-load \\$it $(echo {phases}) >&2 & done; cat\""
    with plugin("gpus=off"), Job(load, gpus=count) as job:
        job.wait_until_aged(LIFE_SECONDS)
        off_bytes = anonymous_bytes(job.stepd)
    off_ms = job.stepd_ms()
    with Job(load, gpus=count) as job:
        job.wait_until_aged(LIFE_SECONDS / 2)
        half_ms = 1000 * cpu_seconds(helper())
        job.wait_until_aged(LIFE_SECONDS)
        pid = helper()
        helper_ms, helper_bytes = 1000 * cpu_seconds(pid), anonymous_bytes(pid)
        resident_bytes = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096
        on_bytes = anonymous_bytes(job.stepd)
    on_ms = job.stepd_ms()
    figures = {
        "slurmstepd with gpus=off, ms": round(off_ms),
        "slurmstepd, ms": round(on_ms),
        "the helper, ms": round(helper_ms),
        "the helper in the second half, ms": round(helper_ms - half_ms),
        "both, times gpus=off": round((on_ms + helper_ms) / off_ms, 1),
        "the helper's own memory, MiB": round(helper_bytes / MIB, 1),
        "the helper's RSS, MiB": round(resident_bytes / MIB, 1),
        "slurmstepd's further memory, MiB": round((on_bytes - off_bytes) / MIB, 1),
        "the record's GPUs, KiB": round(len(json.dumps(job.record()["gpus"], separators=(",", ":"))) / 1024, 1),
    }
    for name, figure in figures.items():
        emit("gpus", name, figure, case)


def launch_ms() -> float:
    began = time.monotonic()
    subprocess.run([*SRUN, "--gres=gpu:1", "true"], check=True, stderr=subprocess.DEVNULL)
    return 1000 * (time.monotonic() - began)


def gpus() -> None:
    for count in (1, 8):
        whole_life(count)
    off, on = alternate(60, ["gpus=off", "gpus=auto"], launch_ms)
    more_ms = statistics.median(with_it - without for without, with_it in zip(off, on, strict=True))
    emit("gpus", "srun true takes longer by, ms", round(more_ms, 1), "1 GPU")
