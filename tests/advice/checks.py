"""Judges a trial. Each failure starts with the name of its check."""

import re
from collections.abc import Iterator

from jobs import Job
from trial import Trial

MAX_TIME_RATIO = 1.1
LAYOUT_OPTIONS = ("--cpus-per-", "--ntasks", "--nodes")


def check_first_run(trial: Trial, first: Job) -> Iterator[str]:
    shape = trial.shape
    if first.state != shape.first_state:
        yield f"shape: the first run ended as {first.state}, not {shape.first_state}"
    if shape.first_output not in first.output:
        yield f"shape: the first run did not print '{shape.first_output}'"


def check_findings(trial: Trial) -> Iterator[str]:
    required = set(trial.shape.must_find)
    allowed = required | set(trial.shape.may_find)
    for code in sorted(required - trial.findings):
        yield f"findings: {code} is missing"
    for code in sorted(trial.findings - allowed):
        yield f"findings: {code} is a false alarm"
    for code in sorted(trial.second_findings - allowed - trial.findings):
        yield f"findings: the rewritten job has {code}"


def check_restraint(trial: Trial, first: Job) -> Iterator[str]:
    shape = trial.shape
    for part, advice in zip(first.parts, trial.advice, strict=True):
        if shape.keeps_memory and advice.mib_per_node and advice.mib_per_node < part.mib_per_node:
            yield f"no cut: {part.mib_per_node:.0f} MiB became {advice.mib_per_node:.0f}"
        for option in advice.options:
            if shape.never_advised and option.startswith(shape.never_advised):
                yield f"restraint: {option} was advised"
        if shape.warning_names and not any(shape.warning_names in warning for warning in advice.warnings):
            yield f"warning: none names {shape.warning_names}"


def check_script(trial: Trial) -> Iterator[str]:
    def commands(script: str) -> list[str]:
        return [line for line in script.splitlines(keepends=True) if not line.startswith("#SBATCH")]

    script = trial.shape.script
    if commands(trial.rewritten) != commands(script):
        yield "script: more than its #SBATCH lines changed"
    if set(re.findall(r"\r?\n", trial.rewritten)) != {trial.shape.newline}:
        yield "script: its line endings changed"
    for kept in re.findall(r"(?m)(?<= )# .*?(?=\r?$)|--mem-per-[cg]pu", script):
        if kept not in trial.rewritten:
            yield f"script: '{kept}' is gone"
    if trial.rewritten != script and not any(advice.options or advice.remove for advice in trial.advice):
        yield "script: it changed, though nothing was advised"


def check_speed(trial: Trial) -> Iterator[str]:
    if states := {job.state for job in trial.reruns} - {"COMPLETED"}:
        yield f"finishes: the rewritten job ended as {', '.join(sorted(states))}"
    elif not trial.shape.is_long:
        ratio = trial.time_ratio(trial.reruns)
        if ratio is None:
            yield "shape: no baseline run completed"
        elif ratio > MAX_TIME_RATIO:
            yield f"speed: the work took {ratio:.2f} times as long"


def check_size(trial: Trial, first: Job, rerun: Job) -> Iterator[str]:
    shape = trial.shape
    if len(rerun.parts) != len(first.parts):
        yield f"script: {len(first.parts)} parts became {len(rerun.parts)}"
    for before, after, need in zip(first.parts, rerun.parts, shape.need_mib, strict=False):
        if before.mib_per_node >= 4 * need and after.mib_per_node > 1.3 * need + 64:
            yield f"size: {after.mib_per_node:.0f} MiB is over {1.3 * need + 64:.0f}, for a need of {need}"
    for before, after in zip(first.parts, rerun.parts, strict=False):
        least, most = shape.cpus or (before.cpus, before.cpus)
        if not least <= after.cpus <= most:
            yield f"CPUs: the rewritten job has {after.cpus}, not {least} to {most}"
        if shape.nodes and after.nodes != shape.nodes:
            yield f"nodes: the rewritten job has {after.nodes}, not {shape.nodes}"


def check_second_advice(trial: Trial, rerun: Job) -> Iterator[str]:
    for part, advice in zip(rerun.parts, trial.second_advice, strict=True):
        had = part.mib_per_node
        if advice.mib_per_node and abs(advice.mib_per_node - had) > 0.15 * had + 32:
            yield f"second advice: {had:.0f} MiB would become {advice.mib_per_node:.0f}"
        for option in advice.options + advice.remove:
            if option.startswith(LAYOUT_OPTIONS):
                yield f"second advice: it changes {option}"


def failures_of(trial: Trial) -> list[str]:
    first = trial.first
    if trial.error or not first:
        return [f"accepted: {trial.error}"]
    checks = [check_first_run(trial, first), check_findings(trial), check_restraint(trial, first), check_script(trial)]
    if trial.reruns:
        rerun = trial.reruns[0]
        checks += [check_speed(trial), check_size(trial, first, rerun), check_second_advice(trial, rerun)]
    return [failure for check in checks for failure in check]
