"""Groovy reads our Nextflow config, for jobs that were submitted as Nextflow submits them."""

import json
import re
import shlex
from pathlib import Path

from user import jobs_after, sh, write

# Each process, and the MiB that its tasks hold.
PROCESSES = {
    "NFCORE_RNASEQ:ALIGN:STAR_ALIGN": 300,
    "NFCORE_RNASEQ:ALIGN": 100,
    "FASTQC": 20,
    "!a.b'c\"$d{e}\\u000a|.+[größe計\U0001f9ec": 200,
}
# To Groovy, `withName: 'a' { b = 1 }` is a label and a call of the method `a`. The selectors are
# then matched as in Nextflow's ConfigSelectorResolver, and closures called as in its TaskConfig.
READER = """
read = { Closure body ->
    def all = [:]
    body.delegate = [:] as Expando
    body.delegate.metaClass.invokeMethod = { String name, arguments -> all[name] = read(arguments[0]) }
    body.resolveStrategy = Closure.DELEGATE_ONLY
    body()
    all + body.delegate.properties
}
def config = read(new GroovyShell().evaluate('return { ->\\n' + new File('lean.config').getText('UTF-8') + '}'))
def found = new groovy.json.JsonSlurper().parse(new File('names.json'), 'UTF-8').collect { name ->
    config.process.findAll { java.util.regex.Pattern.matches(it.key, name) }.values().collect { settings ->
        (1..4).collect { attempt ->
            settings.collectEntries { key, value ->
                def task = [task: [attempt: attempt]]
                [key, value instanceof Closure ? value.rehydrate(task, task, task)() : value]
            }
        }
    }
}
println groovy.json.JsonOutput.toJson(found)
"""


def submit_run() -> None:
    """From one process, with the name and the options of Nextflow's SlurmExecutor."""
    lines = []
    for process, mib in PROCESSES.items():
        for tag in "1", "sample (2)":
            name = "nf-" + re.sub("[ /:@*?=]", "_", f"{process} ({tag})")
            work = f"python3 -c 'import time; held = b\"x\" * ({mib} << 20); time.sleep(2)'"
            options = "--quiet -o /dev/null --no-requeue --signal B:USR2@30 -c 6 -t 08:00:00 --mem 4096M"
            lines.append(f"sbatch {options} -J {shlex.quote(name)} --wrap {shlex.quote(work)}")
    write(Path("manager"), "\n".join([*lines, "true"]))
    sh("bash manager")
    jobs_after(0)


def groovy_reads_each_process_and_attempt() -> None:
    submit_run()
    submit_run()
    for which, runs in ("--workflow last", 1), ("--name 'nf-*'", 2):
        report = json.loads(sh(f"steptally report {which} --json"))
        assert (len(report["workflows"]), report["jobs"]) == (runs, runs * 2 * len(PROCESSES)), report

    write(Path("lean.config"), sh("steptally advise --format nextflow --retries 2"))
    write(Path("names.json"), json.dumps([*PROCESSES, "NFCORE_RNASEQ:ALIGN:STAR", "sort"]))
    write(Path("reader.groovy"), READER)
    *found, unknown, snakemakes = json.loads(sh("groovy reader.groovy"))
    assert unknown == snakemakes == [], (unknown, snakemakes)
    for mib, [attempts] in zip(PROCESSES.values(), found, strict=True):
        first, second, third, fourth = (int(it["memory"].removesuffix(" MB")) for it in attempts)
        assert mib < first < 1.1 * mib + 80 and first < second < third == fourth and third > 3 * mib, attempts
        assert [it["time"] for it in attempts] == ["3m", "6m", "9m", "9m"], attempts
        assert (attempts[0]["cpus"], attempts[0]["errorStrategy"], attempts[0]["maxRetries"]) == (1, "retry", 2)
    print(sh("groovy --version"), end="")
