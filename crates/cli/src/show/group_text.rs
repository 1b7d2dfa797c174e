//! An array or a heterogeneous job as a whole, in words and tables.

use steptally_core::name::printable;
use steptally_core::record::Job;
use steptally_core::units::{size, time};
use steptally_core::view::{counted, job_label};

use super::group::Group;
use crate::lookup::Kind;
use crate::spread::Spread;
use crate::table::Table;
use crate::terminal::{Style, paint, wrap};

/// What `report` and `explain` begin with. `one` is any of the members.
pub fn sections(group: &Group, one: &Job) -> Vec<Vec<String>> {
    let mut sections = vec![wrap("", "", &paint(Style::Bold, &title(group, one)))];
    sections.extend([spreads(group).lines(), members(group).lines()]);
    sections.extend(rerun(group).map(|(words, command)| {
        // Not wrapped, so that it can be pasted.
        [wrap("", "", &words), vec![format!("  {command}")]].concat()
    }));
    sections
}

/// `Array 7 (align) has 5 tasks: 3 completed, 1 failed, 1 pending`.
pub fn title(group: &Group, one: &Job) -> String {
    let (what, count) = match group.kind {
        Kind::Array => ("Array", counted(group.tasks, "task", "tasks")),
        Kind::Heterogeneous => (
            "Heterogeneous job",
            counted(group.tasks, "component", "components"),
        ),
    };
    let name = (one.name.as_ref()).map_or(String::new(), |it| format!(" ({})", printable(it)));
    let mut parts = Vec::from_iter(group.ends.iter().map(|(end, count)| (*count, *end)));
    parts.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
    let unrecorded = group.unaccounted();
    // A task that waits for its next run has been counted by its last.
    let pending = group.pending.unwrap_or(0).min(unrecorded);
    let unknown = match group.pending {
        Some(_) => "with no record",
        None => "pending or with no record",
    };
    parts.extend([(pending, "pending"), (unrecorded - pending, unknown)]);
    let parts = parts.iter().filter(|(count, _)| *count > 0);
    let parts = Vec::from_iter(parts.map(|(count, end)| format!("{count} {end}")));
    format!(
        "{what} {}{name} has {count}: {}",
        group.id,
        parts.join(", ")
    )
}

/// Components are not meant to be alike, so they have no rows.
pub fn spreads(group: &Group) -> Table<4> {
    fn row<T: Copy>(label: &str, it: Spread<T>, text: fn(T) -> String) -> [String; 4] {
        [label.into(), text(it.min), text(it.median), text(it.max)]
    }
    let mut rows = vec![
        row("Peak memory", group.peak_bytes, size),
        row("Elapsed", group.elapsed_seconds, time),
        row("CPU time", group.cpu_seconds, time),
    ];
    rows.extend(
        group
            .gpu_utilization
            .map(|it| row("GPU use", it, steptally_core::view::percent)),
    );
    rows.retain(|_| group.kind == Kind::Array);
    Table {
        heading: ["Per task", "Least", "Median", "Most"],
        text_columns: 1,
        total: rows.len(),
        rows,
    }
}

pub fn members(group: &Group) -> Table<8> {
    let number = |it: Option<u32>| it.map_or("-".into(), |it| it.to_string());
    let rows = group.standing_out.iter().map(|it| {
        [
            it.job.clone(),
            it.remark.into(),
            size(it.peak_bytes),
            it.limit_bytes.map_or("none".into(), size),
            time(it.elapsed_seconds),
            time(it.cpu_seconds),
            number(it.cpus),
            number(it.node_count),
        ]
    });
    let (member, remark) = match group.kind {
        Kind::Array => ("Task", "Why it stands out"),
        Kind::Heterogeneous => ("Component", "Outcome"),
    };
    Table {
        heading: [
            member, remark, "Peak", "Limit", "Elapsed", "CPU time", "CPUs", "Nodes",
        ],
        text_columns: 2,
        rows: rows.collect(),
        total: group.standing_out.len(),
    }
}

/// How to go on from an array to one of its tasks.
pub fn pointer(group: &Group, one: &Job, command: &str) -> Vec<String> {
    let task = group
        .standing_out
        .first()
        .map_or_else(|| job_label(one), |it| it.job.clone());
    let id = group.id.split('.').next().unwrap_or_default();
    let text =
        format!("For one task: steptally {command} {task}. For a row on each: steptally list {id}");
    wrap("", "", &text)
}

/// What the command is for, and the command.
pub fn rerun(group: &Group) -> Option<(String, String)> {
    let tasks = match group.failed_tasks.len() {
        1 => "task".into(),
        count => format!("{count} tasks"),
    };
    let gap = match group
        .unaccounted()
        .saturating_sub(group.pending.unwrap_or(0))
    {
        0 => " this".into(),
        count => format!(" this, which leaves out the {count} with no record"),
    };
    (!group.rerun_options.is_empty()).then(|| {
        (
            format!("To repeat the {tasks} that did not complete, once the cause is mended, add your other options and your script to{gap}:"),
            format!("sbatch {}", group.rerun_options.join(" ")),
        )
    })
}
