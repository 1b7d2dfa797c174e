//! Findings about nodes and CPUs that a job held and did not use.

use crate::label::counted;
use crate::name::printable;
use crate::profile::Profile;
use crate::record::{MemoryUnit, Outcome};
use crate::report::Report;
use crate::units::{size, time};

const MANY_CPUS: u32 = 4;
/// With less CPU time than this, a program has not shown how it works.
const LEAST_CPU_SECONDS: f64 = 1.0;

pub fn unused_nodes(report: &Report, profile: &Profile) -> Option<String> {
    let layout = &profile.layout;
    let unused = layout
        .nodes
        .checked_sub(layout.used_nodes)
        .filter(|it| *it > 0)?;
    let has_shown = report.outcome == Outcome::Completed || report.working_seconds() >= 60.0;
    if layout.may_hide_work || !has_shown || layout.used_nodes == 0 {
        return None;
    }
    let place = match layout.used_nodes {
        1 => printable(&report.peak_node),
        _ => "the others".into(),
    };
    Some(format!(
        "{unused} of its {} nodes {} never used: all work ran on {place}. Ask for --nodes={}, or \
         start the program on all of them with srun",
        layout.nodes,
        if unused == 1 { "was" } else { "were" },
        layout.used_nodes
    ))
}

pub fn unused_ranks(report: &Report, _: &Profile) -> Option<String> {
    let is_main = |seconds: f64| seconds >= report.cpu.total_seconds() / 2.0;
    let step = report
        .steps
        .iter()
        .find(|it| is_main(it.cpu.total_seconds()))?;
    let tasks = step.nodes.iter().flat_map(|it| &it.tasks);
    let seconds: Vec<f64> = tasks.map(|it| it.cpu.total_seconds()).collect();
    let most = seconds.iter().copied().fold(0.0, f64::max);
    let idle = seconds.iter().filter(|it| **it < most / 20.0).count();
    let is_busy = most >= LEAST_CPU_SECONDS.max(step.elapsed_seconds / 4.0);
    // A rank that only drives a GPU may need next to no CPU time.
    let working_gpus = report.gpus.iter().filter(|it| it.was_opened == Some(true));
    let may_drive_gpus = working_gpus.count() > seconds.len() - idle;
    (is_busy && idle * 2 >= seconds.len() && !may_drive_gpus).then(|| {
        format!(
            "{idle} of the {} ranks of step {} did next to nothing, while the busiest used {} of \
             CPU. Unless the program needs them, run it with --ntasks={}",
            seconds.len(),
            printable(&step.step),
            time(most),
            seconds.len() - idle
        )
    })
}

pub fn serial_program(report: &Report, profile: &Profile) -> Option<String> {
    let (layout, cpus) = (&profile.layout, &profile.cpus);
    let least_seconds = LEAST_CPU_SECONDS.max(report.working_seconds() / 3.0);
    let is_in_job = report.records().any(|it| it.site.is_some());
    if report.cpu.total_seconds() < least_seconds || layout.lacks_records || !is_in_job {
        return None;
    }
    let (who, had) = match layout.launched_tasks {
        0 | 1 if cpus.wanted_on_node <= 1 && !layout.has_launcher => ("it", layout.asked_cpus()),
        2.. if cpus.wanted_per_task <= 1 => ("each task", layout.cpus_per_task),
        _ => return None,
    };
    (had >= MANY_CPUS).then(|| {
        format!(
            "it ran as a serial program: {who} used one CPU at a time, of the {had} asked for. The \
             others help only if the program's threads are turned on"
        )
    })
}

pub fn site_added_cpus(report: &Report, profile: &Profile) -> Option<String> {
    let layout = &profile.layout;
    let request = layout.request.as_ref()?;
    let (asked, given) = (layout.asked_cpus(), layout.allocated_cpus);
    if !layout.has_added_cpus() {
        return None;
    }
    let rules = layout.site.partition.unwrap_or_default();
    let cpus_per_core = rules.cpus_per_core.unwrap_or(1);
    let per_cpu = |most: u64| {
        let memory = request.memory?;
        let bytes = match memory.per {
            MemoryUnit::Cpu => memory.bytes,
            _ => report.memory.limit_bytes? / u64::from(asked.div_ceil(layout.nodes)),
        };
        (bytes > most).then_some(most)
    };
    let cause = if rules.gives_whole_nodes {
        "its partition gives whole nodes. A shared partition, if there is one, would give fewer"
            .into()
    } else if let Some(most) = rules.max_bytes_per_cpu.and_then(per_cpu) {
        format!(
            "MaxMemPerCPU allows {} for each CPU. Only a smaller request for memory gives fewer",
            size(most)
        )
    } else if given <= asked.saturating_mul(cpus_per_core) {
        format!("Slurm gives whole cores of {cpus_per_core} threads here. No request changes that")
    } else {
        "of a rule of the site's. No --cpus-per-task removes them".into()
    };
    Some(format!(
        "it asked for {} and was given {given}, because {cause}",
        counted(asked.into(), "CPU", "CPUs")
    ))
}
