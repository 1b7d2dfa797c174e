"""usage: workflows.py SNAKEMAKE-ENVIRONMENT [FILTER]

Runs as root inside tests/rig/cluster, which scripts/test-workflows starts.
"""

import sys
from pathlib import Path

import nextflow_config
import snakemake_profile

CASES = [
    snakemake_profile.a_pipeline_runs_on_its_profile,
    snakemake_profile.odd_names_reach_their_rules,
    nextflow_config.groovy_reads_each_process_and_attempt,
]

cases = [case for case in CASES if "".join(sys.argv[2:]) in case.__name__]
if not cases:
    sys.exit(f"no case matches; there are {', '.join(case.__name__ for case in CASES)}")
snakemake_profile.install(Path(sys.argv[1]))
for case in cases:
    case()
    print(f"{case.__name__} ... ok", flush=True)
