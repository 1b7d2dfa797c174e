//! The rank that stands out from its step.

use crate::name::printable;
use crate::record::Task;
use crate::report::{Report, Step};
use crate::units::{size, time};

/// `rank 5 of step 0 on node3 held 900 MiB; the median of 8 ranks is 100 MiB`.
pub fn heaviest_rank(report: &Report) -> Option<String> {
    let step = report.steps.iter().max_by_key(|it| it.memory.peak_bytes)?;
    let held = |task: &Task| task.peak_share_bytes.max(task.largest_bytes) as f64;
    let Leader {
        name,
        figure,
        median,
        ranks,
    } = Leader::of(step, held)?;
    let (figure, median) = (size(figure as u64), size(median as u64));
    Some(format!(
        "{name} held {figure}; the median of {ranks} ranks is {median}"
    ))
}

/// `rank 5 of step 0 on node3 used 9.0 s of CPU; the median of 8 ranks is 1.0 s`.
pub fn busiest_rank(report: &Report) -> Option<String> {
    let steps = report.steps.iter();
    let step = steps.max_by(|a, b| a.cpu.total_seconds().total_cmp(&b.cpu.total_seconds()))?;
    let Leader {
        name,
        figure,
        median,
        ranks,
    } = Leader::of(step, |it| it.cpu.total_seconds())?;
    let (figure, median) = (time(figure), time(median));
    Some(format!(
        "{name} used {figure} of CPU; the median of {ranks} ranks is {median}"
    ))
}

struct Leader {
    name: String,
    figure: f64,
    median: f64,
    ranks: usize,
}

impl Leader {
    /// The step's leading rank by some figure, or `None` if it has fewer than two ranks.
    fn of(step: &Step, figure_of: impl Fn(&Task) -> f64) -> Option<Self> {
        let mut ranks = Vec::new();
        for record in &step.nodes {
            let tasks = record.tasks.iter();
            ranks.extend(tasks.map(|it| (figure_of(it), it.task, &record.node)));
        }
        ranks.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
        let &(figure, rank, node) = ranks.last().filter(|_| ranks.len() > 1)?;
        let (step, node) = (printable(&step.step), printable(node));
        Some(Self {
            name: format!("rank {rank} of step {step} on {node}"),
            figure,
            median: ranks[(ranks.len() - 1) / 2].0,
            ranks: ranks.len(),
        })
    }
}
