"""Submits jobs as the ordinary user, and asks Slurm, never steptally, what they got."""

import math
import os
import re
import subprocess
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20
ACTIVE_STATES = {"PENDING", "CONFIGURING", "RUNNING", "COMPLETING"}


class CommandFailed(Exception):
    pass


def run(*command: str, stdin: str = "") -> str:
    """Goes through bytes, as text mode would turn CRLF into LF."""
    result = subprocess.run(command, input=stdin.encode(), capture_output=True)
    if result.returncode:
        raise CommandFailed(f"`{' '.join(command)}` exited with {result.returncode}: {result.stderr.decode().strip()}")
    return result.stdout.decode()


def configure() -> None:
    """Gives node1 two GPUs and node3 hyperthreads, and adds a partition for each kind of site."""
    path = Path(os.environ["SLURM_CONF"])
    text = path.read_text().replace("CR_CPU_Memory", "CR_Core_Memory")
    text = re.sub(r"(?m)^NodeName=node1 .*", r"\g<0> Gres=gpu:2", text)
    text = re.sub(r"(?m)^(NodeName=node3 .*)CPUs=64", r"\1Sockets=2 CoresPerSocket=16 ThreadsPerCore=2", text)
    text = text.replace("PartitionName=main Nodes=ALL", "PartitionName=main Nodes=node[1-2]")
    text += (
        "GresTypes=gpu\n"
        "PartitionName=threads Nodes=node3\n"
        "PartitionName=capped Nodes=node1 MaxMemPerCPU=200 DefMemPerCPU=200\n"
        "PartitionName=whole Nodes=node2 OverSubscribe=EXCLUSIVE\n"
        "PartitionName=crowded Nodes=node[1-2]\n"
        # A job that overlaps with the others must not stand in the way of `whole`.
        "PartitionName=long Nodes=node1\n"
    )
    path.write_text(text)
    gpus = (f"NodeName=node1 Name=gpu File=/dev/{device}\n" for device in ("zero", "full"))
    path.with_name("gres.conf").write_text("".join(gpus))
    run("restart-slurm", "-c")


def to_mib(size: str) -> float:
    """A size as Slurm prints it, in which a bare number is bytes."""
    number = size.rstrip("KMGT")
    return float(number) * 1024.0 ** (["", "K", "M", "G", "T"].index(size[len(number) :]) - 2)


@dataclass(frozen=True)
class Allocation:
    """What a job got, or one part of a heterogeneous job."""

    name: str
    cpus: int
    nodes: int
    mib_per_node: float


@dataclass(frozen=True)
class Job:
    id: str
    state: str
    parts: list[Allocation]
    output: str

    @property
    def seconds(self) -> float:
        """How long the work took by the script's own clock, or would have taken had it not given up."""
        timed = re.search(r"(?m)^worked from (\S+) to (\S+)$", self.output)
        if self.state != "COMPLETED" or not timed:
            return math.inf
        shares = [int(done) / int(count) for done, count in re.findall(r"gave up after (\d+) of (\d+)", self.output)]
        return (float(timed[2]) - float(timed[1])) / min(shares, default=1)


def describe(job_id: str) -> list[dict[str, str]]:
    lines = run("scontrol", "--oneliner", "show", "job", job_id).strip().splitlines()
    return [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in lines]


def allocation(fields: dict[str, str]) -> Allocation:
    resources = dict(re.findall(r"([^,=]+)=([^,]+)", fields.get("AllocTRES") or fields["TRES"]))
    name = f"{fields['HetJobId']}+{fields['HetJobOffset']}" if "HetJobId" in fields else fields["JobId"]
    nodes = int(resources["node"])
    return Allocation(name, int(resources["cpu"]), nodes, to_mib(resources["mem"]) / nodes)


def submit(script: str, environment: Mapping[str, str], patience_seconds: float) -> Job:
    """Waits for the job to end, and cancels it when patience runs out."""
    variables = [f"{name}={value}" for name, value in environment.items()]
    # sbatch refuses CRLF.
    job_id = run("as-user", "env", *variables, "sbatch", "--parsable", stdin=script.replace("\r\n", "\n")).strip()
    deadline = time.monotonic() + patience_seconds
    # `sbatch --wait` would add seconds to each job.
    while ACTIVE_STATES & {part["JobState"] for part in describe(job_id)}:
        if time.monotonic() > deadline:
            run("scancel", job_id)
        time.sleep(0.25)
    parts, output = describe(job_id), Path(f"slurm-{job_id}.out")
    state = next((part["JobState"] for part in parts if part["JobState"] != "COMPLETED"), "COMPLETED")
    text = output.read_text(errors="replace") if output.exists() else ""
    return Job(job_id, state, [allocation(part) for part in parts], text)


def max_rss_mib(part: Allocation) -> float:
    """The largest MaxRSS among the steps, once slurmdbd has heard of the end of them all."""
    for _ in range(50):
        lines = run("sacct", "--noheader", "--parsable2", "--format=State,MaxRSS", "--jobs", part.name).splitlines()
        rows = [line.split("|") for line in lines]
        if rows and not any(state in ACTIVE_STATES for state, _ in rows):
            return max((to_mib(size) for _, size in rows if size), default=0)
        time.sleep(0.2)
    raise CommandFailed(f"sacct never showed the end of job {part.name}")
