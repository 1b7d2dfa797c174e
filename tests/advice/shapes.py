"""The jobs. Each does a few seconds of fixed work, and a healthy one keeps at most two cores busy."""

from inputs import INDEX_MIB, LINE_BYTES, LINES, LMDB_MIB, SAMPLES_MIB, SHARD_MIB, SQLITE_MIB
from jobs import MIB
from shape import Conditions, Shape

# What a process needs beside its data, in MiB, with the libraries that it runs.
PYTHON, NUMPY, JVM, MPI_RANK, SRUN, TOOL = 15, 60, 100, 25, 5, 5
# GNU sort keeps one and a half 32-byte entries for each line.
SORT = LINES * (LINE_BYTES + 48) // MIB + TOOL

FILES = [
    Shape(
        "lmdb-cold",
        ["--mem=4G"],
        "python3 lmdb_table.py look-up table.lmdb 2600",
        inputs=("table.lmdb",),
        need_mib=(LMDB_MIB + PYTHON,),
    ),
    Shape(
        "lmdb-cached-by-another",
        ["--mem=4G"],
        "python3 lmdb_table.py look-up table.lmdb 2600",
        inputs=("table.lmdb",),
        first_conditions=Conditions(is_cached=True),
        need_mib=(LMDB_MIB + PYTHON,),
    ),
    Shape(
        "mapped-shared-by-pool",
        ["--cpus-per-task=2", "--mem=2G"],
        "python3 mapped_lookups.py 8000 index.bin index.bin",
        inputs=("index.bin",),
        need_mib=(INDEX_MIB + 3 * PYTHON,),
    ),
    Shape(
        "mapped-shards",
        ["--cpus-per-task=2", "--mem=2G"],
        "python3 mapped_lookups.py 8000 shard1.bin shard2.bin",
        inputs=("shard1.bin", "shard2.bin"),
        need_mib=(2 * SHARD_MIB + 3 * PYTHON,),
    ),
    Shape(
        "sqlite-lookups",
        ["--mem=2G"],
        "python3 sqlite_table.py look-up table.sqlite 165",
        inputs=("table.sqlite",),
        need_mib=(SQLITE_MIB + PYTHON,),
    ),
    Shape(
        "small-files-each-epoch",
        ["--mem=2G"],
        "python3 epochs.py samples 15",
        inputs=("samples",),
        need_mib=(SAMPLES_MIB + PYTHON,),
    ),
    Shape("stream-sha256sum", ["--mem=2G"], "sha256sum stream.bin", inputs=("stream.bin",), need_mib=(TOOL,)),
    Shape(
        "stream-mapped",
        ["--mem=2G"],
        "python3 mapped_digest.py stream.bin",
        inputs=("stream.bin",),
        need_mib=(PYTHON,),
    ),
    Shape(
        "stream-gzip-pipe",
        ["--mem=2G"],
        "gzip -1 <lines.txt | cksum",
        inputs=("lines.txt",),
        need_mib=(2 * TOOL,),
    ),
    Shape(
        "stream-writer",
        ["--mem=2G"],
        "python3 write_results.py results.bin 350\nrm results.bin",
        need_mib=(PYTHON,),
    ),
    Shape(
        "sort",
        ["--mem=4G"],
        "sort --buffer-size=1G --parallel=1 lines.txt >/dev/null",
        inputs=("lines.txt",),
        need_mib=(SORT,),
    ),
]

REQUESTS = [
    Shape(
        "mpirun-in-script",
        ["--ntasks=2", "--mem=2G"],
        "mpirun.mpich -np 2 ./relax 80 100",
        inputs=("relax",),
        need_mib=(2 * (80 + MPI_RANK) + SRUN,),
    ),
    Shape(
        "ranks-packed-anew",
        ["--partition=crowded", "--ntasks=2", "--mem=2G"],
        'echo "on $SLURM_JOB_NUM_NODES nodes"\nsrun python3 hold.py 150 250',
        first_conditions=Conditions(is_crowded=True),
        first_output="on 2 nodes",
        need_mib=(2 * (150 + PYTHON) + SRUN,),
    ),
    Shape(
        "mem-per-cpu-farm",
        ["--nodes=1", "--ntasks=4", "--mem-per-cpu=500M"],
        # Four must run at once, and they pause so that two cores are enough.
        "for _ in 1 2 3 4; do srun --exact --ntasks=1 python3 hold.py 50 100 0.025 & steps+=($!); done\n"
        'for step in "${steps[@]}"; do wait "$step"; done',
        need_mib=(4 * (50 + PYTHON + SRUN),),
    ),
    Shape(
        "mem-per-cpu-uneven-ranks",
        ["--nodes=1", "--ntasks=2", "--mem-per-cpu=1G"],
        "srun sh -c 'exec python3 hold.py $((SLURM_PROCID ? 30 : 300)) 250'",
        need_mib=(330 + 2 * PYTHON + SRUN,),
    ),
    # Slurm refuses a step that asks for more than its job has, so the step's request is the need.
    Shape("srun-with-own-mem", ["--mem=2G"], "srun --mem=400M python3 hold.py 100 200", need_mib=(400,)),
    Shape(
        "mem-per-gpu",
        ["--gres=gpu:2", "--mem-per-gpu=1G"],
        "python3 hold.py 200 200",
        need_mib=(200 + PYTHON,),
    ),
    Shape("no-memory-option", [], "python3 hold.py 80 200", need_mib=(80 + PYTHON,)),
    Shape(
        "pool-under-ntasks",
        ["--ntasks=2", "--mem=2G"],
        "python3 workers.py 2 200 350",
        need_mib=(200 + 3 * PYTHON,),
    ),
    Shape(
        "odd-spellings-crlf",
        ["-J odd -c4   --mem 4G  # was --mem=8G", "-N 1 -n1 # one task"],
        "python3 workers.py 2 100 200",
        newline="\r\n",
        need_mib=(100 + 3 * PYTHON,),
        cpus=(2, 4),
    ),
    Shape(
        "hetjob",
        ["--ntasks=1 --mem=2G", "hetjob", "--time=2", "--ntasks=1 --mem=1G"],
        "srun python3 hold.py 200 200 : python3 hold.py 60 200",
        need_mib=(200 + PYTHON + SRUN, 60 + PYTHON),
    ),
]

CPUS = [
    Shape(
        "numpy-2-threads-of-8",
        ["--cpus-per-task=8", "--mem=2G"],
        "OPENBLAS_NUM_THREADS=2 python3 matrices.py 16",
        need_mib=(96 + NUMPY,),
        cpus=(2, 3),
    ),
    Shape(
        "numpy-too-many-threads",
        ["--cpus-per-task=1", "--mem=2G"],
        "OPENBLAS_NUM_THREADS=2 python3 matrices.py 21",
        need_mib=(96 + NUMPY,),
        cpus=(1, 3),
        must_find=("too_many_threads",),
        may_find=("cpu_starved",),
    ),
    Shape(
        "serial-on-2-nodes",
        ["--nodes=2", "--ntasks-per-node=4", "--mem=1G"],
        "python3 hold.py 150 500",
        need_mib=(150 + PYTHON,),
        cpus=(1, 1),
        nodes=1,
        must_find=("unused_nodes",),
        may_find=("serial_program",),
    ),
    Shape(
        "serial-on-8-cpus",
        ["--cpus-per-task=8", "--mem=1G"],
        "python3 hold.py 150 500",
        need_mib=(150 + PYTHON,),
        cpus=(1, 1),
        must_find=("serial_program",),
    ),
    Shape(
        "idle-ranks",
        ["--nodes=1", "--ntasks=4", "--mem=1G"],
        "srun sh -c 'if [ $SLURM_PROCID -lt 2 ]; then exec python3 hold.py 60 450; else exec sleep 3; fi'",
        need_mib=(2 * (60 + PYTHON) + SRUN,),
        cpus=(2, 4),
        must_find=("unused_ranks",),
    ),
    Shape(
        "starved",
        ["--cpus-per-task=8", "--mem=150M"],
        "python3 workers.py 8 50 125",
        must_find=("cpu_starved",),
    ),
    Shape("saturated", ["--cpus-per-task=2", "--mem=150M"], "python3 workers.py 2 80 420", cpus=(2, 4)),
    *(
        Shape(
            f"site-{name}",
            [f"--partition={partition}", "--cpus-per-task=1", "--mem=1200M"],
            "python3 hold.py 100 200",
            need_mib=(100 + PYTHON,),
            cpus=cpus,
            never_advised="--cpus-per-task",
            must_find=("site_added_cpus",),
        )
        for name, partition, cpus in (
            ("hyperthreads", "threads", None),
            ("max-mem-per-cpu", "capped", (1, 6)),
            ("whole-node", "whole", None),
        )
    ),
]

JAVA = [
    Shape(
        "jvm-xmx-then-longer",
        ["--cpus-per-task=2", "--mem=4G"],
        'java -Xmx600m Churn 150 "${REPLACEMENTS:-35000}"',
        inputs=("Churn.class",),
        first_conditions=Conditions(environment={"REPLACEMENTS": "1000"}),
        need_mib=(600 + JVM,),
        cpus=(1, 2),
        warning_names="-Xmx",
        may_find=("self_sized_heap",),
    ),
    Shape(
        "jvm-default-heap",
        ["--cpus-per-task=2", "--mem=2G"],
        # On a real node the JVM reads MaxRAM from its cgroup. In the rig it does not find the limit.
        'JAVA_TOOL_OPTIONS="-XX:MaxRAM=${SLURM_MEM_PER_NODE}m" java Churn 150 35000',
        inputs=("Churn.class",),
        cpus=(1, 2),
        warning_names="-Xmx",
        must_find=("self_sized_heap",),
    ),
    Shape(
        "jvm-heap-error",
        ["--cpus-per-task=2", "--mem=2G"],
        "java -Xmx128m Churn 80 20000\njava -Xmx128m Churn 300 20000",
        inputs=("Churn.class",),
        first_state="FAILED",
        first_output="OutOfMemoryError",
        is_broken=True,
        keeps_memory=True,
        warning_names="-Xmx",
        may_find=("self_sized_heap",),
    ),
]

TROUBLES = [
    Shape(
        "timeout-while-growing",
        ["--partition=long", "--mem=600M"],
        # Slurm looks at time limits every 30 s, so a limit of a minute can last 90 s.
        "python3 grow.py 400 100",
        first_state="TIMEOUT",
        is_long=True,
        keeps_memory=True,
        must_find=("memory_growing",),
    ),
    Shape(
        "killed-for-memory",
        ["--mem=200M"],
        "python3 hold.py 150 150\npython3 hold.py 250 50",
        first_state="OUT_OF_MEMORY",
        ample_mib=2048,
        keeps_memory=True,
    ),
    Shape(
        "thrashing",
        ["--mem=120M"],
        "python3 mapped_lookups.py 5000 index.bin",
        inputs=("index.bin",),
        ample_mib=2048,
        keeps_memory=True,
        must_find=("cache_thrashing",),
        may_find=("io_bound",),
    ),
    Shape(
        "io-bound",
        ["--mem=50M"],
        "python3 direct_reads.py stream.bin 5",
        inputs=("stream.bin",),
        must_find=("io_bound",),
    ),
    Shape(
        "warned-by-signal",
        ["--mem=1G", "--tally-signal=USR1@20%"],
        "python3 spill.py 300 200",
        first_output="spilled",
        keeps_memory=True,
    ),
    Shape(
        "mistyped-command",
        ["--cpus-per-task=4", "--mem=2G"],
        "pyhton3 hold.py 100 200",
        first_state="FAILED",
        first_output="command not found",
        is_broken=True,
        never_advised="-",
    ),
]

SHAPES = FILES + REQUESTS + CPUS + JAVA + TROUBLES
