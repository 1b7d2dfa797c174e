"""What describes a job shape, and what is expected of the advice for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Conditions:
    """What surrounds a run, apart from its script."""

    is_cached: bool = False
    # The partition `crowded` has one free CPU on each node.
    is_crowded: bool = False
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Shape:
    name: str
    # What follows #SBATCH on each line.
    request: list[str]
    body: str
    inputs: tuple[str, ...] = ()
    newline: str = "\n"

    # The advice comes from a run under these conditions. All other runs have the default ones.
    first_conditions: Conditions = Conditions()
    # How that run must end and what it must print, or the job was not what it was built to be.
    first_state: str = "COMPLETED"
    first_output: str = ""
    # For a job that asks too little: its speed is compared with a run that has this much.
    ample_mib: int | None = None
    # No request would make it work, so it is not submitted again.
    is_broken: bool = False
    # It sleeps past Slurm's shortest time limit, so it runs beside the others, and is not timed.
    is_long: bool = False

    # The true need on a node, by construction, for each part of the job.
    need_mib: tuple[int, ...] = ()
    # The least and most CPUs that the rewritten job may have. By default, as many as before.
    cpus: tuple[int, int] | None = None
    nodes: int | None = None
    keeps_memory: bool = False
    # No advised option may start with this.
    never_advised: str | None = None
    warning_names: str | None = None
    must_find: tuple[str, ...] = ()
    may_find: tuple[str, ...] = ()

    @property
    def script(self) -> str:
        lines = [
            "#!/bin/bash",
            f"#SBATCH --time={1 if self.is_long else 2}",
            *(f"#SBATCH {line}" for line in self.request),
            "set -eo pipefail",
            "export LC_ALL=C",
            "started=$EPOCHREALTIME",
            *self.body.splitlines(),
            'echo "worked from $started to $EPOCHREALTIME"',
        ]
        return "".join(line + self.newline for line in lines)
