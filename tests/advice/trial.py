"""Takes one shape through its runs: as written, as advised, and as the peer's rule would have it."""

import math
import re
from dataclasses import dataclass, field

import inputs
import jobs
import product
from jobs import Job
from product import Advice
from shape import Conditions, Shape

MEMORY_OPTION = re.compile(r"(?<= )--mem(-per-cpu|-per-gpu)?[= ]\w+")
USUAL = Conditions()


@dataclass
class Trial:
    """What happened. After an error, it holds what had happened until then."""

    shape: Shape
    first: Job | None = None
    findings: set[str] = field(default_factory=set)
    advice: list[Advice] = field(default_factory=list)
    rewritten: str = ""
    baselines: list[Job] = field(default_factory=list)
    reruns: list[Job] = field(default_factory=list)
    second_findings: set[str] = field(default_factory=set)
    second_advice: list[Advice] = field(default_factory=list)
    peer: Job | None = None
    error: str | None = None

    def time_ratio(self, runs: list[Job]) -> float | None:
        """The best of these runs over the best of the baseline, as noise only ever adds time."""
        baseline = min((job.seconds for job in self.baselines), default=math.inf)
        return min(job.seconds for job in runs) / baseline if runs and baseline < math.inf else None


def with_memory(script: str, sizes_mib: list[int]) -> str:
    """Gives each part of the job that --mem, in place of whatever it asked for."""
    lines, sizes = [], iter(sizes_mib)
    for line in script.splitlines():
        lines.append(MEMORY_OPTION.sub("", line) if line.startswith("#SBATCH") else line)
        if line in ("#!/bin/bash", "#SBATCH hetjob"):
            lines.append(f"#SBATCH --mem={next(sizes)}M")
    return "\n".join(lines) + "\n"


def submit(shape: Shape, script: str, conditions: Conditions = USUAL) -> Job:
    for name in shape.inputs:
        inputs.prepare(name, conditions.is_cached)
    if shape.first_conditions.is_crowded:
        free_cpus = "1" if conditions.is_crowded else "UNLIMITED"
        jobs.run("scontrol", "update", "PartitionName=crowded", f"MaxCPUsPerNode={free_cpus}")
    return jobs.submit(script, conditions.environment, patience_seconds=150 if shape.is_long else 30)


def follow_advice(trial: Trial, first: Job, repeats: int) -> None:
    shape = trial.shape
    if shape.first_conditions == USUAL and not shape.ample_mib:
        trial.baselines.append(first)
        if trial.rewritten == shape.script:
            # To time a script against itself would measure only the machine.
            trial.reruns.append(first)
            return
    baseline = with_memory(shape.script, [shape.ample_mib]) if shape.ample_mib else shape.script
    for repeat in range(1 if shape.is_long else repeats):
        if len(trial.baselines) == repeat:
            trial.baselines.append(submit(shape, baseline))
        trial.reruns.append(submit(shape, trial.rewritten))


def follow_peer(shape: Shape, first: Job) -> Job | None:
    sizes = [math.ceil(1.2 * jobs.max_rss_mib(part)) for part in first.parts]
    # --mem=0 would ask for the whole node.
    if not all(sizes):
        return None
    # The rule says nothing of time, but whoever had timed out would ask for more.
    return submit(shape, with_memory(shape.script, sizes).replace("--time=1\n", "--time=2\n"))


def try_shape(shape: Shape, repeats: int, with_peer: bool) -> Trial:
    trial = Trial(shape)
    try:
        trial.first = first = submit(shape, shape.script, shape.first_conditions)
        trial.findings, trial.advice = product.findings_of(first), product.advice_for(first)
        trial.rewritten = product.rewrite(first, shape.script)
        if not shape.is_broken:
            follow_advice(trial, first, repeats)
            trial.second_findings = product.findings_of(trial.reruns[0])
            trial.second_advice = product.advice_for(trial.reruns[0])
            trial.peer = follow_peer(shape, first) if with_peer else None
    except jobs.CommandFailed as error:
        trial.error = str(error)
    return trial
