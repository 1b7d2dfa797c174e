//! One screenful about a job.

use std::cmp::Reverse;

use steptally_core::bounds::Bounds;
use steptally_core::name::printable;
use steptally_core::record::{GpuFigure, Memory, Now, Outcome, Record, Sighting};
use steptally_core::report::{GpuUse, Report};
use steptally_core::units::{size, time};
use steptally_core::view;

use crate::print::labelled;
use crate::show::{facts, gpus};
use crate::table::table;
use crate::terminal::{self, wrap};

const WIDEST_GAUGE: usize = 50;

/// One screen of at most `height` lines. Of a job's nodes, it shows the one that holds most now.
pub fn frame(report: &Report, height: usize) -> Vec<String> {
    let running = report.records().filter(|it| it.outcome == Outcome::Running);
    let mut steps: Vec<(&Record, &Now)> = running
        .filter_map(|it| Some((it, it.now.as_ref()?)))
        .collect();
    let fullest = steps
        .iter()
        .max_by_key(|(_, now)| now.memory_bytes)
        .map(|(it, _)| &it.node);
    let mut lines = wrap("", "", &facts::title(report));
    let totals = |report: &Report| {
        let mut rows = vec![
            ("Peak memory", view::memory_line(report)),
            ("CPU time", view::cpu_line(report)),
        ];
        rows.extend(view::gpu_line(report).map(|it| ("GPU use", it)));
        rows
    };
    let Some(node) = fullest else {
        lines.extend(labelled(totals(report)));
        lines.push(String::new());
        lines.extend(facts::commands(report).lines());
        return lines;
    };
    steps.retain(|(it, _)| it.node == *node);
    let total = |part: fn(&Now) -> u64| {
        steps
            .iter()
            .map(|(_, it)| part(it))
            .fold(0, u64::saturating_add)
    };
    let limit_bytes = steps
        .iter()
        .filter_map(|(it, _)| it.job_memory.limit_bytes)
        .max();
    let (live, dead) = (total(|it| it.live_processes), total(|it| it.dead_processes));
    let used_bytes = total(|it| it.memory_bytes);
    // Each step's checkpoint has its own age, so their sum can be ahead of the peak on record.
    let mut report = report.clone();
    if used_bytes > report.memory.peak_bytes {
        let now = Bounds::new(0, used_bytes, used_bytes);
        report.memory = report.memory.higher(Memory::new(now, None, 0));
    }
    let of_limit = limit_bytes.map_or(String::new(), |it| format!(" of {}", size(it)));
    let mut rows = vec![(
        "Memory now",
        format!("{}{of_limit} on {}", size(used_bytes), printable(node)),
    )];
    rows.extend(limit_bytes.map(|it| ("", gauge(used_bytes as f64 / it.max(1) as f64))));
    rows.extend(growth(&report, limit_bytes).map(|it| ("Growing", it)));
    rows.extend(totals(&report));
    let on_node = || report.gpus.iter().filter(|it| it.node == *node);
    let labels = ["GPUs now"].into_iter().chain(std::iter::repeat(""));
    rows.extend(labels.zip(on_node().filter_map(gpu_now).take(height / 3)));
    rows.push((
        "Processes",
        format!("{live} live, {dead} dead (the dead hold no memory)"),
    ));
    lines.extend(labelled(rows));
    lines.push(String::new());
    let on_gpus = gpus::processes(on_node(), height.saturating_sub(lines.len() + 3) / 3);
    if !on_gpus.rows.is_empty() {
        lines.extend(table(on_gpus.heading, on_gpus.text_columns, on_gpus.rows));
        lines.push(String::new());
    }
    lines.extend(processes(&steps, height.saturating_sub(lines.len() + 1)));
    lines
}

fn gpu_now(gpu: &GpuUse) -> Option<String> {
    let now = gpu.now?;
    let total =
        (gpu.device.total_memory_bytes).map_or(String::new(), |it| format!(" of {}", size(it)));
    let parts = [
        now.utilization
            .map(|it| format!("{} busy", view::percent(it))),
        now.memory_bytes.map(|it| format!("{}{total}", size(it))),
        (!gpu.whole_device.iter().all(|it| *it == GpuFigure::Energy))
            .then(|| "the whole device".into()),
    ];
    let parts = Vec::from_iter(parts.into_iter().flatten());
    Some(format!(
        "GPU {}: {}",
        view::gpu_label(&gpu.device),
        parts.join(", ")
    ))
}

fn growth(report: &Report, limit_bytes: Option<u64>) -> Option<String> {
    let growth = view::Growth::of(report)?;
    let rate = size((60.0 * growth.bytes_per_second()) as u64);
    let left = limit_bytes.and_then(|it| growth.seconds_until(it));
    let left = left.map(|it| format!("; at that rate it reaches its limit in {}", time(it)));
    Some(format!("{rate} a minute{}", left.unwrap_or_default()))
}

fn gauge(share: f64) -> String {
    let width =
        terminal::width().map_or(WIDEST_GAUGE, |it| it.saturating_sub(22).min(WIDEST_GAUGE));
    let filled = (share.min(1.0) * width as f64).round() as usize;
    format!(
        "[{}{}] {:.0}%",
        "#".repeat(filled),
        ".".repeat(width - filled),
        100.0 * share
    )
}

fn processes(steps: &[(&Record, &Now)], room: usize) -> Vec<String> {
    let (mut live, mut dead) = (Vec::new(), Vec::new());
    for (record, now) in steps {
        live.extend(now.live.iter().map(|it| (*record, it, "live")));
        dead.extend(now.dead.iter().map(|it| (*record, it, "dead")));
    }
    live.sort_by_key(|(_, it, _)| Reverse((it.process.own_bytes, it.process.size_bytes)));
    dead.truncate(room.saturating_sub(live.len()).max(room / 3));
    live.truncate(room - dead.len());
    let row = |(record, it, state): (&Record, &Sighting, &str)| {
        let if_live = |bytes| {
            if state == "live" {
                size(bytes)
            } else {
                "-".into()
            }
        };
        [
            printable(&it.process.name),
            state.into(),
            if_live(it.process.own_bytes),
            if_live(it.process.size_bytes),
            size(it.largest_bytes),
            time(it.cpu_seconds),
            it.process.pid.to_string(),
            printable(&record.step),
            it.process.task.to_string(),
        ]
    };
    let heading = [
        "Process", "State", "Unshared", "Size", "Largest", "CPU", "Pid", "Step", "Task",
    ];
    table(heading, 2, live.into_iter().chain(dead).map(row).collect())
}

#[cfg(test)]
mod tests {
    use steptally_core::record::Point;
    use steptally_core::units::MIB;

    use super::*;

    #[test]
    fn memory_now_is_never_above_the_peak() {
        let step = |name: &str, mib: u64| Record {
            step: name.into(),
            node: "n1".into(),
            elapsed_seconds: 60.0,
            job_memory: Memory::new(Bounds::exact(300 * MIB), Some(900 * MIB), 0),
            now: Some(Now {
                memory_bytes: mib * MIB,
                ..Now::default()
            }),
            ..Record::default()
        };
        let report = &Report::of_runs(vec![step("batch", 100), step("0", 300)])[0];
        // The gauge is as wide as the terminal that runs the test.
        let lines = frame(report, 40)
            .into_iter()
            .filter(|it| !it.contains("[#"));
        insta::assert_snapshot!(Vec::from_iter(lines).join("\n"));
    }

    #[test]
    fn it_says_when_a_growing_job_reaches_its_limit() {
        let shown = |mib_at: fn(u32) -> u32| {
            let point = |minute: u32| Point {
                seconds: f64::from(minute) * 60.0,
                memory_bytes: u64::from(mib_at(minute)) * MIB,
                ..Point::default()
            };
            let record = Record {
                elapsed_seconds: 3600.0,
                job_memory: Memory::new(Bounds::exact(600 * MIB), Some(900 * MIB), 0),
                timeline: (1..=60).map(point).collect(),
                now: Some(Now::default()),
                ..Record::default()
            };
            frame(&Report::of_runs(vec![record])[0], 40).join(" ")
        };
        let growing = shown(|minute| 10 * minute);
        assert!(
            growing.contains("10 MiB a minute") && growing.contains("in 30 min"),
            "{growing}"
        );
        assert!(!shown(|_| 600).contains("Growing"));
    }
}
