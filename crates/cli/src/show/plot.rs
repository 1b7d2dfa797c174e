//! Memory, CPUs and GPUs over time, in characters.

use steptally_core::name::printable;
use steptally_core::report::Report;
use steptally_core::units::{size, time};
use steptally_core::view;

use super::gpus;
use crate::terminal;

const LABEL_WIDTH: usize = 9;
const WIDEST: usize = 80;
const MEMORY_ROWS: usize = 5;
const CPU_ROWS: usize = 3;
/// The characters of a bar, from an empty cell to a full one.
const BLOCKS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const ASCII: [char; 9] = [' ', '_', '_', '.', '.', ':', ':', '#', '#'];

pub fn plot(report: &Report) -> Vec<String> {
    let count = terminal::width().unwrap_or(WIDEST).min(WIDEST) - LABEL_WIDTH - 2;
    let columns = view::series(report, count);
    if columns.is_empty() {
        return Vec::new();
    }
    let memory: Vec<f64> = columns.iter().map(|it| it.memory_bytes).collect();
    let busy: Vec<f64> = columns.iter().map(|it| it.busy_cpus).collect();
    let peak_bytes = report.memory.peak_bytes;
    let cpus = view::node_cpus(report).map_or(1.0, f64::from);
    // Some sites do not hold a job to its CPUs.
    let cpus = busy.iter().map(|it| it.round()).fold(cpus, f64::max);

    let mut lines = terminal::wrap(
        "",
        "",
        &format!("Memory on {}", printable(&report.peak_node)),
    );
    lines.extend(bars(
        &memory,
        peak_bytes as f64,
        &size(peak_bytes),
        MEMORY_ROWS,
    ));
    lines.push("CPUs busy".into());
    lines.extend(bars(&busy, cpus, &format!("{cpus:.0}"), CPU_ROWS));
    lines.extend(gpu_bars(report, count));
    let (end, room) = (time(report.timeline_seconds), count - 1);
    lines.push(format!("{:LABEL_WIDTH$}  0{end:>room$}", ""));
    if report.suspended_seconds >= 1.0 {
        lines.push(format!(
            "{:LABEL_WIDTH$}  by the clock, pauses included",
            ""
        ));
    }
    lines
}

fn gpu_bars(report: &Report, count: usize) -> Vec<String> {
    let Some(series) = gpus::series(report, count) else {
        return Vec::new();
    };
    let mut lines = Vec::new();
    if let Some(shares) = series.utilization() {
        lines.extend(terminal::wrap(
            "",
            "",
            &format!("GPU use on {}", series.node),
        ));
        lines.extend(bars(&shares, 1.0, "100%", CPU_ROWS));
    }
    let memory = series.memory_bytes().unwrap_or_default();
    if let Some(top) = memory
        .iter()
        .copied()
        .reduce(f64::max)
        .filter(|it| *it > 0.0)
    {
        lines.push("GPU memory".into());
        lines.extend(bars(&memory, top, &size(top as u64), CPU_ROWS));
    }
    lines
}

fn bars(values: &[f64], top: f64, top_label: &str, rows: usize) -> Vec<String> {
    let cells = if terminal::has_unicode() {
        BLOCKS
    } else {
        ASCII
    };
    let row = |row: usize| {
        let cell = |value: &f64| {
            let filled = value / top * rows as f64 - row as f64;
            cells[(filled.clamp(0.0, 1.0) * 8.0).round() as usize]
        };
        let label = match row {
            0 => "0",
            _ if row == rows - 1 => top_label,
            _ => "",
        };
        let bars: String = values.iter().map(cell).collect();
        format!("{label:>LABEL_WIDTH$} |{}", bars.trim_end())
    };
    (0..rows).rev().map(row).collect()
}
