"""Starts the benchmark's jobs, with and without the plugin, and prints their figures."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

MIB = 1 << 20
RIG = Path(os.environ["RIG_DIR"])
PLUGSTACK = RIG / "plugstack.conf"
METER = sys.argv[1]
IS_OURS = METER.startswith("steptally")
HAS_CGROUP = os.environ["RIG_MEMORY_CGROUP"] != "none"
SRUN = ["as-user", "srun", "--quiet", "--overcommit", "--cpu-bind=none"]


def emit(section: str, case: str, figure: str | float, meter: str = METER) -> None:
    """Numbers for the same case and meter are rounds, of which the table has the median."""
    print(json.dumps({"section": section, "case": case, "meter": meter, "figure": figure}), flush=True)


def cpu_seconds(pid: int) -> float:
    return time.clock_gettime((~pid << 3) | 2)


def wake_ups(pid: int) -> int:
    """How often a process's threads have gone to sleep."""
    statuses = (path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/status"))
    return sum(int(text.split("\nvoluntary_ctxt_switches:")[1].split()[0]) for text in statuses)


def threads_ms(pid: int) -> tuple[float, float]:
    """The CPU time so far of a slurmstepd's own threads, and of ours."""
    threads = Path(f"/proc/{pid}/task").iterdir()
    ours = (it for it in threads if (it / "comm").read_text().startswith("tally-"))
    ours_ms = sum(int((it / "schedstat").read_text().split()[0]) for it in ours) / 1e6
    return 1000 * cpu_seconds(pid) - ours_ms, ours_ms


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

    def __init__(self, command: str, memory: str = "8G", tasks: int = 1, gpus: int = 0) -> None:
        script = f"[ $SLURM_PROCID = 0 ] && echo job $SLURM_JOB_ID $PPID $$; exec {command}"
        gres = [f"--gres=gpu:{gpus}"] if gpus else []
        arguments = [*SRUN, *gres, f"--mem={memory}", f"--ntasks={tasks}", "sh", "-c", script]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(arguments, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True)
        self.id, self.stepd, self.task = (int(word) for word in self.expect("job ").split()[1:])
        self.started = time.monotonic()

    def expect(self, start: str) -> str:
        assert self.process.stdout is not None
        return next(line for line in self.process.stdout if line.startswith(start))

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.communicate()

    def wait_until_aged(self, seconds: float) -> None:
        time.sleep(max(0.0, self.started + seconds - time.monotonic()))

    def stepd_ms(self) -> float:
        """The CPU time of slurmstepd's whole life, once that is over."""
        path, deadline = RIG / f"spent.{self.stepd}", time.monotonic() + 120
        while not (path.exists() and (text := path.read_text())):
            assert time.monotonic() < deadline, "slurmstepd has not ended"
            time.sleep(0.1)
        path.unlink()
        return 1000 * float(text)

    def record(self) -> dict[str, Any]:
        report = subprocess.check_output(["steptally", "report", str(self.id), "--json"])
        record: dict[str, Any] = json.loads(report)["steps"][0]["nodes"][0]
        return record


def figures_of(load: str, memory: str = "1G") -> dict[str, float]:
    """The highest value that the load's processes print for each of its figures."""
    output = subprocess.check_output([*SRUN, f"--mem={memory}", "load", *load.split()], stderr=subprocess.DEVNULL)
    pairs = sorted((name, float(value)) for _, name, value in map(str.split, output.decode().splitlines()))
    return dict(pairs)


def alternate(rounds: int, settings: list[str | None], measure: Callable[[], Any]) -> list[list[Any]]:
    """Takes turns between settings of the plugin, there and back, so that drift and order hit all alike."""
    results: list[list[Any]] = [[] for _ in settings]
    turns = list(zip(results, settings, strict=True))
    for _ in range(rounds):
        for result, setting in turns:
            with plugin(setting):
                result.append(measure())
        turns.reverse()
    return results
