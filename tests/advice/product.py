"""Asks steptally about a job, as the job's owner."""

import json
from dataclasses import dataclass
from pathlib import Path

from jobs import MIB, Job, run

STEPTALLY = ("as-user", "steptally")


@dataclass(frozen=True)
class Advice:
    """The advice for a job, or for one part of a heterogeneous job."""

    options: list[str]
    remove: list[str]
    mib_per_node: float | None
    warnings: list[str]


def advice_for(job: Job) -> list[Advice]:
    answers = [json.loads(run(*STEPTALLY, "advise", part.name, "--json")) for part in job.parts]
    return [
        Advice(it["options"], it["remove"], it["mem_bytes"] / MIB if it.get("mem_bytes") else None, it["warnings"])
        for it in answers
    ]


def findings_of(job: Job) -> set[str]:
    reports = [json.loads(run(*STEPTALLY, "report", part.name, "--json")) for part in job.parts]
    return {finding["code"] for report in reports for finding in report["findings"]}


def rewrite(job: Job, script: str) -> str:
    path = Path(f"job-{job.id}.sh")
    path.write_bytes(script.encode())
    return run(*STEPTALLY, "advise", job.id, "--script", str(path))


def account_of(job: Job) -> str:
    """All that a user could read about the job, errors included."""
    script = 'for part; do steptally report "$part"; steptally advise "$part"; done 2>&1; true'
    return run("as-user", "sh", "-c", script, "sh", *(part.name for part in job.parts))
