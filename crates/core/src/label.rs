//! How jobs, steps, outcomes and counts are written in a sentence.

use crate::name::printable;
use crate::record::{Job, Outcome, Record};

/// A job's id as Slurm writes it: `123`, `120_3` for a task of an array, or `120+1` for a component.
pub fn job_label(job: &Job) -> String {
    match (job.array, job.component) {
        (Some(array), _) => format!("{}_{}", array.job_id, array.task_id),
        (_, Some(component)) => format!("{}+{}", component.job_id, component.offset),
        _ => job.job_id.to_string(),
    }
}

/// Names a record's step and node: `step 123.0 on node7`.
pub fn step_label(record: &Record) -> String {
    let (step, node) = (printable(&record.step), printable(&record.node));
    format!("step {}.{step} on {node}", job_label(&record.job))
}

pub fn outcome_label(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Running => "running",
        Outcome::Completed => "completed",
        Outcome::Failed => "failed",
        Outcome::Cancelled => "cancelled",
        Outcome::Timeout => "timed out",
        Outcome::OverLimit => "over its memory limit",
        Outcome::KernelOom => "out of memory",
        Outcome::Interrupted => "interrupted",
    }
}

/// A count with its noun: `1 CPU`, `2 CPUs`.
pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// Names some jobs, and counts the rest: `jobs 7_1, 7_4 and 3 more`.
pub fn name_jobs(labels: &[&str]) -> String {
    const MOST_NAMED: usize = 5;
    match labels.len() {
        1 => format!("job {}", labels[0]),
        ..=MOST_NAMED => format!("jobs {}", labels.join(", ")),
        count => format!(
            "jobs {} and {} more",
            labels[..MOST_NAMED].join(", "),
            count - MOST_NAMED
        ),
    }
}

/// `its GPU`, `its 4 GPUs`, or `2 of its 4 GPUs`.
pub fn name_gpus(count: usize, all: usize) -> String {
    match (count, all) {
        (_, 1) => "its GPU".into(),
        _ if count == all => format!("its {all} GPUs"),
        _ => format!("{count} of its {all} GPUs"),
    }
}
