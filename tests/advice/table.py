"""Lays out the trials as a Markdown table."""

import re

from jobs import Job
from product import Advice
from trial import Trial

HEADINGS = ["Job", "Asked", "Need, MiB", "Advised", "Run time", "Second advice", "Findings", "1.2 × MaxRSS", "Checks"]
# The peer runs only once, and noise must not count against it.
PEER_TIME_RATIO = 1.5


def asked(trial: Trial) -> str:
    lines = (line.partition("#")[0] for line in trial.shape.request if not line.startswith(("--time", "--partition")))
    words = " ".join(lines).replace("hetjob", ":").split()
    return f"`{' '.join(words)}`" if words else "nothing"


def changes(parts: list[Advice]) -> str:
    def of_part(advice: Advice) -> str:
        options = [f"`{' '.join(advice.options)}`"] if advice.options else []
        return ", ".join(options + [f"drop `{name}`" for name in advice.remove]) or "no change"

    return " : ".join(map(of_part, parts))


def ending(job: Job) -> str:
    # A job whose step was killed for memory has merely FAILED.
    if job.state == "OUT_OF_MEMORY" or re.search("oom.kill", job.output):
        return "killed"
    return {"CANCELLED": "stalled", "TIMEOUT": "timed out"}.get(job.state, job.state.lower())


def run_time(trial: Trial) -> str:
    if unfinished := [job for job in trial.reruns if job.state != "COMPLETED"]:
        return ending(unfinished[0])
    if not trial.reruns:
        return "not rerun"
    if trial.reruns[0] is trial.first:
        return "same script"
    ratio = trial.time_ratio(trial.reruns)
    return "completed" if ratio is None else f"{ratio:.{2 if ratio < 10 else 0}f}×"


def peer_result(trial: Trial) -> str:
    if not (job := trial.peer):
        return ""
    sizes = " : ".join(f"{part.mib_per_node:.0f}M" for part in job.parts)
    if job.state != "COMPLETED":
        return f"{sizes}, {ending(job)}"
    ratio = trial.time_ratio([job])
    if ratio is None or ratio <= PEER_TIME_RATIO:
        return f"{sizes}, fine"
    return f"{sizes}, {ratio:.{1 if ratio < 10 else 0}f}× slower"


def row(trial: Trial, failures: list[str]) -> list[str]:
    failed_checks = dict.fromkeys(failure.partition(":")[0] for failure in failures)
    return [
        trial.shape.name,
        asked(trial),
        " : ".join(map(str, trial.shape.need_mib)),
        changes(trial.advice),
        run_time(trial),
        changes(trial.second_advice),
        ", ".join(sorted(trial.findings)),
        peer_result(trial),
        f"**failed: {', '.join(failed_checks)}**" if failures else "pass",
    ]


def markdown(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [HEADINGS, ["---"] * len(HEADINGS), *rows])
