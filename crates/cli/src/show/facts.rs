//! The rows of a report, in the same words for the terminal and for the page.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use steptally_core::name::printable;
use steptally_core::record::{
    CgroupKind, Command, Outcome, Process, Record, Request, State, Waiting,
};
use steptally_core::report::Report;
use steptally_core::units::{size, time};
use steptally_core::view;

use crate::table::Table;
use crate::{moment, people};

const MOST_STEPS: usize = 20;
const MOST_NODES: usize = 8;
const MOST_COMMANDS: usize = 10;
/// A record keeps far fewer; more than this is not one of ours.
const MOST_PROCESSES: usize = 200;

pub fn title(report: &Report) -> String {
    let job = &report.job;
    let name = (job.name.as_ref()).map_or(String::new(), |it| format!(" ({})", printable(it)));
    let run = if report.runs > 1 {
        format!(", run {} of {}", report.run, report.runs)
    } else {
        String::new()
    };
    let when = if report.state == State::Running {
        "for"
    } else {
        "after"
    };
    format!(
        "Job {}{name}{run}: {} {when} {}",
        view::job_label(job),
        view::end_label(report),
        time(report.elapsed_seconds)
    )
}

pub fn overview(report: &Report) -> Vec<(&'static str, String)> {
    let (peak, cpu, io) = (report.memory.peak(), report.cpu, report.io);
    let beside = report.heaviest().map(|it| {
        let (kernel, droppable) = (
            size(it.at_peak.kernel_bytes),
            size(it.at_peak.droppable_bytes),
        );
        format!("{kernel} of kernel memory, {droppable} of file cache")
    });
    let efficiency = report.core_seconds().map(|available| {
        let percent = 100.0 * cpu.total_seconds() / available;
        format!("{percent:.0}% of {} of core time", time(available))
    });
    let rss_sum = rss_sum(report).map(|it| format!("{it} (how Slurm counts)"));
    let rows = [
        ("Owner", Some(owner(report))),
        ("Allocation", Some(allocation(report))),
        (
            "Request",
            report
                .records()
                .find_map(|it| it.request.as_ref())
                .and_then(request),
        ),
        ("Started", moment::local(report.started_ms)),
        ("Last update", as_of(report)),
        ("Exit", view::exit_status(report)),
        ("Peak memory", Some(view::memory_line(report))),
        (
            "Bounds",
            Some(format!("{} to {}", size(peak.min), size(peak.max))),
        ),
        ("Not counted", beside),
        ("Counted by", counted_by(report)),
        ("Sum of RSS", rss_sum),
        ("CPU time", Some(view::cpu_line(report))),
        ("CPU use", efficiency),
        ("GPU use", view::gpu_line(report)),
        (
            "I/O",
            Some(format!(
                "{} read, {} written",
                size(io.read_bytes),
                size(io.write_bytes)
            )),
        ),
        ("Storage", storage(report)),
        ("Waited", waited(report)),
        ("Heaviest", view::heaviest_rank(report)),
        ("Busiest", view::busiest_rank(report)),
    ];
    // With no step there is nothing but the allocation to show.
    let count = if report.steps.is_empty() {
        4
    } else {
        rows.len()
    };
    (rows.into_iter().take(count))
        .filter_map(|(label, text)| Some((label, text?)))
        .collect()
}

/// A running job's record is as old as its last checkpoint.
fn as_of(report: &Report) -> Option<String> {
    let running = report.records().filter(|it| it.outcome == Outcome::Running);
    moment::local(running.map(Record::updated_ms).max()?)
}

/// The options as the job gave them. Those from its environment may not be its own.
fn request(request: &Request) -> Option<String> {
    let counts = [
        ("nodes", request.nodes),
        ("ntasks", request.tasks),
        ("ntasks-per-node", request.tasks_per_node),
        ("cpus-per-task", request.cpus_per_task),
        ("cpus-per-gpu", request.cpus_per_gpu),
    ];
    let mut options = Vec::from_iter(request.memory.map(|it| it.option()));
    options.extend(
        counts
            .iter()
            .filter_map(|(name, it)| Some(format!("--{name}={}", (*it)?))),
    );
    options.extend(request.gpus.iter().cloned());
    options.extend(request.is_exclusive.then(|| "--exclusive".into()));
    options.extend(request.time_seconds.map(|it| format!("--time={}", it / 60)));
    (request.is_as_made && !options.is_empty()).then(|| printable(&options.join(" ")))
}

fn storage(report: &Report) -> Option<String> {
    let (read, written) = view::storage_bytes(report)?;
    Some(format!("{} read, {} written", size(read), size(written)))
}

/// Added up over threads and steps.
fn waited(report: &Report) -> Option<String> {
    let total = |part: fn(&Waiting) -> Option<f64>| {
        let parts = report.waiting().filter_map(part);
        parts.reduce(|a, b| a + b).map(time)
    };
    let (for_cpu, for_io) = (
        total(|it| it.cpu_wait_seconds)?,
        total(|it| it.blocked_seconds)?,
    );
    Some(format!("{for_cpu} for a CPU, about {for_io} for I/O"))
}

/// The highest sum of RSS as text, or `None` if no process was read.
pub fn rss_sum(report: &Report) -> Option<String> {
    let bytes = report.memory.rss_sum_peak_bytes;
    (bytes > 0).then(|| size(bytes))
}

/// Where the peak came from.
fn counted_by(report: &Report) -> Option<String> {
    let cgroup = report.heaviest()?.cgroup.as_ref()?;
    let counter = match cgroup.kind {
        CgroupKind::Slurm => "the kernel, in Slurm's cgroup",
        CgroupKind::Steptally => "the kernel, in a cgroup that steptally made",
        CgroupKind::Inherited => "the kernel, in the cgroup that the command was started in",
        CgroupKind::None => "steptally, from /proc",
        _ => return None,
    };
    let reason = (cgroup.reason.as_ref()).map(|it| format!(" (no cgroup: {})", printable(it)));
    Some(format!("{counter}{}", reason.unwrap_or_default()))
}

fn owner(report: &Report) -> String {
    let job = &report.job;
    let mut parts = vec![people::user_name(job.uid)];
    parts.extend(
        job.gid
            .map(|it| format!("group {}", people::group_name(it))),
    );
    parts.extend(job.account.as_ref().map(|it| format!("account {it}")));
    printable(&parts.join(", "))
}

fn allocation(report: &Report) -> String {
    let job = &report.job;
    let nodes = job
        .node_count
        .map_or(report.nodes_heard().1 as u64, u64::from);
    let mut parts = vec![view::counted(nodes, "node", "nodes")];
    parts.extend(job.cpus.map(|it| view::counted(it.into(), "CPU", "CPUs")));
    let gpus = Some(report.gpus.len() as u64).filter(|it| *it > 0);
    parts.extend(gpus.map(|it| view::counted(it, "GPU", "GPUs")));
    let unused_bytes = report.allocated_bytes().filter(|_| report.steps.is_empty());
    parts.extend(unused_bytes.map(size));
    parts.extend(job.partition.as_ref().map(|it| format!("partition {it}")));
    parts.push(format!("cluster {}", job.cluster));
    parts.extend(
        (job.array.is_some() || job.component.is_some()).then(|| format!("job id {}", job.job_id)),
    );
    printable(&parts.join(", "))
}

pub fn steps(report: &Report) -> Table<7> {
    let mut steps: Vec<_> = report.steps.iter().enumerate().collect();
    steps.sort_by_key(|(_, it)| Reverse((it.outcome, it.memory.peak_bytes)));
    steps.truncate(MOST_STEPS);
    steps.sort_by_key(|(index, _)| *index);
    let rows = steps.iter().map(|(_, step)| {
        [
            printable(&step.step),
            match step.is_suspended() {
                true => "suspended".into(),
                false => view::outcome_label(step.outcome).into(),
            },
            step.nodes_heard().to_string(),
            size(step.memory.peak_bytes),
            step.memory.limit_bytes.map_or("none".into(), size),
            time(step.cpu.total_seconds()),
            time(step.elapsed_seconds),
        ]
    });
    Table {
        heading: [
            "Step", "Outcome", "Nodes", "Peak", "Limit", "CPU", "Elapsed",
        ],
        text_columns: 2,
        rows: rows.collect(),
        total: report.steps.len(),
    }
}

/// The table of nodes, heaviest first. A job on one node has no rows.
pub fn nodes(report: &Report) -> Table<4> {
    let mut nodes: Vec<_> = report.nodes().into_iter().collect();
    if nodes.len() == 1 {
        nodes.clear();
    }
    nodes.sort_by_key(|(_, (memory, _))| Reverse(memory.peak_bytes));
    let rows = nodes.iter().take(MOST_NODES).map(|(node, (memory, cpu))| {
        [
            printable(node),
            size(memory.peak_bytes),
            memory.limit_bytes.map_or("none".into(), size),
            time(cpu.total_seconds()),
        ]
    });
    Table {
        heading: ["Node", "Peak", "Limit", "CPU"],
        text_columns: 1,
        rows: rows.collect(),
        total: nodes.len(),
    }
}

pub fn commands(report: &Report) -> Table<4> {
    let mut by_name: BTreeMap<&str, Command> = BTreeMap::new();
    for command in report.commands() {
        let total = by_name.entry(&command.name).or_default();
        total.count = total.count.saturating_add(command.count);
        total.cpu = [total.cpu, command.cpu].into_iter().sum();
        total.largest_bytes = total.largest_bytes.max(command.largest_bytes);
    }
    let weight = |it: &Command| {
        let of_memory = it.largest_bytes as f64 / report.memory.peak_bytes.max(1) as f64;
        of_memory + it.cpu.total_seconds() / report.cpu.total_seconds().max(0.001)
    };
    let mut commands: Vec<_> = by_name
        .into_iter()
        .filter(|(_, it)| weight(it) > 0.0)
        .collect();
    commands.sort_by(|a, b| weight(&b.1).total_cmp(&weight(&a.1)));
    let rows = commands.iter().take(MOST_COMMANDS).map(|(name, it)| {
        let if_seen = |text: String| if it.count > 0 { text } else { "-".into() };
        [
            printable(name),
            if_seen(it.count.to_string()),
            if_seen(size(it.largest_bytes)),
            time(it.cpu.total_seconds()),
        ]
    });
    Table {
        heading: ["Command", "Count", "Largest", "CPU"],
        text_columns: 1,
        rows: rows.collect(),
        total: commands.len(),
    }
}

/// Each process under its parent. `processes` has ancestors first.
pub fn tree(processes: &[Process]) -> Table<4> {
    let mut ordered: Vec<(usize, &Process)> = Vec::new();
    for process in processes.iter().take(MOST_PROCESSES) {
        let parent = ordered
            .iter()
            .position(|(_, it)| it.pid == process.parent_pid);
        let depth = parent.map_or(0, |index| ordered[index].0 + 1);
        let after_parent = parent.map_or(0, |index| index + 1);
        let relatives = ordered[after_parent..]
            .iter()
            .take_while(|(it, _)| *it >= depth)
            .count();
        ordered.insert(after_parent + relatives, (depth, process));
    }
    let rows = ordered.iter().map(|(depth, it)| {
        [
            format!("{}{}", "  ".repeat(*depth), printable(&it.name)),
            it.pid.to_string(),
            size(it.size_bytes),
            size(it.own_bytes),
        ]
    });
    Table {
        heading: ["Process", "Pid", "Size", "Unshared"],
        text_columns: 1,
        rows: rows.collect(),
        total: processes.len(),
    }
}
