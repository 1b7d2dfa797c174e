//! The fixed sets of words that arguments take.

use clap::ValueEnum;
use steptally_core::record::Outcome;

/// A line of a record file, or what a command prints with `--json`.
#[derive(Debug, Clone, Copy, ValueEnum)]
pub enum Document {
    Record,
    Report,
    Explain,
    Advise,
    List,
    Doctor,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum GroupBy {
    User,
    Account,
    Partition,
    Name,
    Outcome,
}

/// By start, the oldest comes first; by the others, the largest or the least efficient.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum SortBy {
    Start,
    Elapsed,
    Peak,
    MemEff,
    CpuEff,
    WastedMem,
    WastedCpu,
}

/// Our names for outcomes, and Slurm's states and their short forms.
pub fn parse_outcomes(text: &str) -> Result<&'static [Outcome], &'static str> {
    Ok(match text.to_ascii_lowercase().as_str() {
        "running" | "r" => &[Outcome::Running],
        "completed" | "cd" => &[Outcome::Completed],
        "failed" | "f" => &[Outcome::Failed],
        "cancelled" | "ca" => &[Outcome::Cancelled],
        "timeout" | "to" => &[Outcome::Timeout],
        "over_limit" => &[Outcome::OverLimit],
        "kernel_oom" => &[Outcome::KernelOom],
        "out_of_memory" | "oom" => &[Outcome::OverLimit, Outcome::KernelOom],
        "interrupted" | "node_fail" | "nf" => &[Outcome::Interrupted],
        _ => {
            return Err(
                "use running, completed, failed, cancelled, timeout, oom, over_limit, \
                        kernel_oom or interrupted",
            );
        }
    })
}
