"""usage: workflows.py SNAKEMAKE-ENVIRONMENT

Runs as root inside tests/rig/cluster, which scripts/test-workflows starts.
"""

import sys
from pathlib import Path

import nextflow_config
import snakemake_profile

snakemake_profile.install(Path(sys.argv[1]))
snakemake_profile.a_pipeline_runs_on_its_profile()
snakemake_profile.odd_names_reach_their_rules()
nextflow_config.groovy_reads_each_process_and_attempt()
print("all passed")
