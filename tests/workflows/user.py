"""Runs commands as the cluster's ordinary user, and asks Slurm, never steptally, what jobs got."""

import subprocess
from dataclasses import dataclass
from pathlib import Path


def sh(script: str, *arguments: str, stdin: str = "") -> str:
    command = ["as-user", "env", "LC_ALL=C.UTF-8", "bash", "-ec", script, "bash", *arguments]
    result = subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8")
    assert result.returncode == 0, f"`{script}` exited with {result.returncode}:\n{result.stderr[-4000:]}"
    return result.stdout


def write(path: Path, text: str) -> None:
    sh('mkdir -p "$(dirname "$1")"; cat >"$1"', str(path), stdin=text)


@dataclass(frozen=True)
class Job:
    name: str
    comment: str
    state: str
    mib: float
    cpus: int
    seconds: int


def last_job_id() -> int:
    return max(map(int, sh("squeue --noheader --states=all --format=%i").split()), default=0)


def jobs_after(job_id: int) -> list[Job]:
    """Waits until they have all ended."""
    sh("while squeue --noheader | grep -q .; do sleep 0.2; done")
    jobs = []
    fields = ":\037,".join(("JobID", "Name", "Comment", "State", "MinMemory", "NumCPUs", "TimeUsed"))
    for line in sh(f"squeue --noheader --states=all --sort=i -O '{fields}:'").splitlines():
        number, name, comment, state, memory, cpus, clock = line.split("\037")
        if int(number) > job_id:
            mib = float(memory[:-1]) * {"M": 1, "G": 1024}[memory[-1]]
            minutes, seconds = map(int, clock.split(":"))
            jobs.append(Job(name, comment, state, mib, int(cpus), 60 * minutes + seconds))
    return jobs
