"""Real Snakemake takes our profile as it is, and its jobs do well on it."""

import json
import os
import shutil
from pathlib import Path

from user import Job, jobs_after, last_job_id, sh, write

SAMPLES = {f"s{number}": 2_000_000 + 100_000 * number for number in range(6)}
PIPELINE = """
SAMPLES = glob_wildcards("in/{sample}.txt").sample

rule all:
    input: "sizes.txt"

rule sort:
    input: "in/{sample}.txt"
    output: "out/{sample}.sorted"
    threads: 4
    resources: mem_mb=4000, runtime=120
    shell: "LC_ALL=C sort --parallel=1 --buffer-size=3G {input} >{output}"

rule index_words:
    input: "out/{sample}.sorted"
    output: "out/{sample}.count"
    threads: 8
    resources: mem="8GB", runtime="4h"
    shell: "python3 -c 'import sys; print(len({{it: [n] for n, it in enumerate(sys.stdin)}}))' <{input} >{output}"

rule compress:
    input: "out/{sample}.sorted"
    output: "out/{sample}.gz"
    resources: mem_mb_per_cpu=2000, runtime=60
    shell: "gzip <{input} >{output}"

rule gather:
    input: expand("out/{sample}.{kind}", sample=SAMPLES, kind=["count", "gz"])
    output: "sizes.txt"
    resources: mem_mb=500, runtime=10
    shell: "wc -c {input} >{output}"
"""
ODD_NAMES = ["yes", "1e3", "a b #c", "it's \"so\" $HOME `id` \\n", "größe 計 \U0001f9ec", "{x} [y] &z *w", "a:b"]
ODD_RULES = """
rule all:
    input: expand("out/{number}.{sample}", number=range(len(config["names"])), sample="a")

for number, name in enumerate(config["names"]):
    rule:
        name: name
        output: f"out/{number}.{{sample}}"
        resources: mem_mb=3000, runtime=60
        shell: "touch {output}"
"""
OPTIONS = (
    "--executor slurm --jobs 2 --default-resources slurm_account=none "
    "--slurm-init-seconds-before-status-checks 1 --seconds-between-status-checks 1"
)


def install(environment: Path) -> None:
    """Copies Snakemake to where the ordinary user can read it."""
    rig = Path(os.environ["RIG_DIR"])
    copy = shutil.copytree(environment, rig / "snakemake", symlinks=True)
    programs = {
        "snakemake": f'exec {copy}/bin/python -m snakemake "$@"',
        # Snakemake hides SLURM_CONF from its srun, and this cluster has no /etc/slurm.
        "srun": f'SLURM_CONF={os.environ["SLURM_CONF"]} exec {shutil.which("srun")} "$@"',
    }
    for name, line in programs.items():
        path = rig / "prefix/bin" / name
        path.write_text(f"#!/bin/sh\n{line}\n")
        path.chmod(0o755)


def run(folder: str, options: str = "") -> list[Job]:
    before = last_job_id()
    sh(f"cd {folder}; snakemake {OPTIONS} {options}")
    return jobs_after(before)


def gib_hours(jobs: list[Job]) -> float:
    """Of jobs that ask per CPU, each has one."""
    return sum(job.mib * job.seconds for job in jobs) / 1024 / 3600


def add_sample(name: str, lines: int) -> None:
    sh(f"mkdir -p pipeline/in; seq {lines} | shuf --random-source=<(yes) >pipeline/in/{name}.txt")


def a_pipeline_runs_on_its_profile() -> None:
    write(Path("pipeline/Snakefile"), PIPELINE)
    for name, lines in SAMPLES.items():
        add_sample(name, lines)
    generous = run("pipeline")
    sizes = Path("pipeline/sizes.txt").read_text()
    print(sh("steptally report --group-by rule"))
    print(sh("steptally advise --group-by rule --retries 2 | sed '/^Replayed/q'"))

    profile = sh("steptally advise --group-by rule --retries 2 --format snakemake")
    assert '"gather"' not in profile and "Rule gather keeps its own request" in profile, profile
    write(Path("pipeline/profiles/default/config.yaml"), profile)
    lean = run("pipeline", "--forceall")
    assert Path("pipeline/sizes.txt").read_text() == sizes
    for title, jobs in ("as asked", generous), ("with the profile", lean):
        core_hours = sum(job.cpus * job.seconds for job in jobs) / 3600
        seconds = sum(job.seconds for job in jobs)
        print(f"{title}: {len(jobs)} jobs, {seconds} s, {gib_hours(jobs):.3f} GiB-hours, {core_hours:.3f} core-hours")
    assert gib_hours(lean) < gib_hours(generous) / 2, (generous, lean)
    # Its programs are serial, and Snakemake itself may add one CPU's worth as it starts.
    assert max(job.cpus for job in lean) <= 2, lean

    add_sample("large", 3 * max(SAMPLES.values()))
    attempts = [job for job in run("pipeline") if job.comment == "rule_index_words_wildcards_large"]
    print("three times the input:", ", ".join(f"{job.mib:.0f} MiB {job.state}" for job in attempts))
    assert len(attempts) > 1 and attempts[-1].state == "COMPLETED", attempts

    report = json.loads(sh("steptally report --group-by rule --json"))
    rule = next(it for it in report["rules"] if it["rule"] == "index_words")
    assert rule["outcomes"] == {"completed": 1, "kernel_oom": len(attempts) - 1}, rule
    runs = json.loads(sh("steptally list --group-by workflow --json"))["groups"]
    assert {it["group"] for it in runs} == {jobs[0].name for jobs in (generous, lean, attempts)}, runs
    print(sh("steptally advise --group-by rule --retries 2 | sed '/^Replayed/q'"))


def odd_names_reach_their_rules() -> None:
    write(Path("odd/Snakefile"), ODD_RULES)
    write(Path("odd/names.json"), json.dumps({"names": ODD_NAMES}, ensure_ascii=False))
    for name in ODD_NAMES:
        for sample in "ab":
            comment = f"rule_{name}_wildcards_{sample}"
            sh('sbatch --quiet -o /dev/null -J odd --comment "$1" --mem=3000 -c4 --wrap "sleep 1"', comment)
    jobs_after(0)
    write(Path("odd/lean/config.yaml"), sh("steptally advise --workflow odd --retries 1 --format snakemake"))
    plan = sh(f"cd odd; snakemake {OPTIONS} --configfile names.json --workflow-profile lean --dry-run 2>&1")
    for name in ODD_NAMES:
        resources = plan.split(f"rule {name}:\n")[1].split("resources: ")[1].splitlines()[0]
        assert ("mem_mb=3000," in resources) == (":" in name), (name, resources)
