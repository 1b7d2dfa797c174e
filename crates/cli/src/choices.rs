//! The fixed sets of words that arguments take.

use clap::ValueEnum;

/// A line of a record file, or what a command prints with `--json`.
#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum Document {
    Record,
    Report,
    Explain,
    Advise,
    List,
    Doctor,
    Site,
    Index,
    /// report --group-by rule
    RuleReport,
    /// advise --group-by rule
    RuleAdvice,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum GroupBy {
    User,
    Account,
    Partition,
    #[value(alias = "jobname")]
    Name,
    Outcome,
    State,
    Qos,
    Cluster,
    #[value(alias = "process")]
    Rule,
    Workflow,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ByRule {
    #[value(alias = "process")]
    Rule,
}

/// A workflow manager whose configuration we can write.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ProfileFormat {
    Snakemake,
    Nextflow,
}

/// By start or id, the oldest comes first; by the others, the largest or the least efficient.
/// The aliases are the columns' titles.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum SortBy {
    #[value(aliases = ["started", "started_ms"])]
    Start,
    #[value(aliases = ["jobid", "job_id"])]
    Job,
    #[value(aliases = ["elapsedraw", "elapsed_seconds"])]
    Elapsed,
    #[value(aliases = ["maxrss", "peak_bytes"])]
    Peak,
    #[value(aliases = ["mem", "memory_efficiency"])]
    MemEff,
    #[value(aliases = ["cpu", "cpu_efficiency"])]
    CpuEff,
    #[value(aliases = ["idle gib-h", "idle-gib-h", "idle-mem", "wasted_gib_hours"])]
    WastedMem,
    #[value(aliases = ["idle core-h", "idle-core-h", "idle-cpu", "wasted_core_hours"])]
    WastedCpu,
    #[value(aliases = ["gpu", "gpu-use", "gpu_efficiency"])]
    GpuEff,
    #[value(aliases = ["idle gpu-h", "idle-gpu-h", "idle-gpu", "wasted_gpu_hours"])]
    WastedGpu,
}

/// In rising order, each 1024 of the one before.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "UPPER")]
pub enum Units {
    K,
    M,
    G,
    T,
}
