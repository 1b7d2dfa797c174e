//! The rows about a job's GPUs, in the same words for the terminal and for the page.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use steptally_core::name::printable;
use steptally_core::record::{GpuCommand, GpuFigure, GpuLevel};
use steptally_core::report::{GpuUse, Report};
use steptally_core::units::{size, time};
use steptally_core::view::{energy, gpu_label, percent};

use crate::table::Table;

const MOST_GPUS: usize = 16;
const MOST_COMMANDS: usize = 10;
const MOST_PROCESSES: usize = 16;

fn cell<T>(value: Option<T>, text: impl FnOnce(T) -> String) -> String {
    value.map_or("-".into(), text)
}

/// Of too many to show, the least used. A job that has none measured has no rows.
pub fn devices(report: &Report) -> Table<8> {
    let is_measured = report.gpus.iter().any(GpuUse::is_measured);
    let mut gpus = Vec::from_iter(report.gpus.iter().enumerate().filter(|_| is_measured));
    let total = gpus.len();
    let share = |it: &GpuUse| it.mean_utilization.unwrap_or(-1.0);
    gpus.sort_by(|a, b| share(a.1).total_cmp(&share(b.1)));
    gpus.truncate(MOST_GPUS);
    gpus.sort_by_key(|it| it.0);
    let row = |(_, gpu): (usize, &GpuUse)| {
        let marked = |figure, text: String| match gpu.whole_device.contains(&figure) {
            true => text + " (device)",
            false => text,
        };
        let longest = gpu
            .idle_stretches
            .iter()
            .map(|it| it.seconds())
            .reduce(f64::max);
        [
            gpu_label(&gpu.device),
            cell((!gpu.is_unassigned()).then_some(&*gpu.node), printable),
            cell(gpu.device.model.as_deref(), printable),
            cell(gpu.mean_utilization, |it| {
                marked(GpuFigure::Utilization, percent(it))
            }),
            cell(gpu.peak_memory_bytes, |it| {
                marked(GpuFigure::Memory, size(it))
            }),
            cell(gpu.device.total_memory_bytes, size),
            cell(longest, time),
            cell(gpu.energy_joules, |it| {
                marked(GpuFigure::Energy, energy(it))
            }),
        ]
    };
    Table {
        heading: [
            "GPU",
            "Node",
            "Model",
            "Use",
            "Peak",
            "Total",
            "Longest idle",
            "Energy",
        ],
        text_columns: 3,
        rows: gpus.into_iter().map(row).collect(),
        total,
    }
}

/// A process that used several GPUs counts once for each.
pub fn commands(report: &Report) -> Table<4> {
    let mut by_name = BTreeMap::<&str, GpuCommand>::new();
    for command in report.gpus.iter().flat_map(|it| &it.commands) {
        by_name.entry(&command.name).or_default().add(command);
    }
    let mut commands = Vec::from_iter(by_name);
    let busy = |it: &GpuCommand| it.busy_seconds.unwrap_or(0.0);
    commands.sort_by_key(|(_, it)| Reverse(it.largest_bytes));
    commands.sort_by(|a, b| busy(&b.1).total_cmp(&busy(&a.1)));
    let row = |(name, it): &(&str, GpuCommand)| {
        [
            printable(name),
            cell(Some(it.count).filter(|it| *it > 0), |it| it.to_string()),
            cell(it.largest_bytes, size),
            cell(it.busy_seconds, time),
        ]
    };
    Table {
        heading: ["Command", "Count", "Largest on GPU", "GPU time"],
        text_columns: 1,
        rows: commands.iter().take(MOST_COMMANDS).map(row).collect(),
        total: commands.len(),
    }
}

pub fn processes<'a>(gpus: impl Iterator<Item = &'a GpuUse>, most: usize) -> Table<8> {
    let all = gpus.flat_map(|gpu| gpu.processes.iter().map(move |it| (gpu, it)));
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|it| Reverse(it.1.importance()));
    let rows = all.iter().take(most.min(MOST_PROCESSES)).map(|(gpu, it)| {
        let now = it.now.unwrap_or_default();
        [
            printable(&it.name),
            printable(&gpu.node),
            gpu_label(&gpu.device),
            cell(now.utilization, percent),
            cell(now.memory_bytes, size),
            cell(it.largest_bytes, size),
            cell(it.busy_seconds, time),
            it.pid.to_string(),
        ]
    });
    Table {
        heading: [
            "Process", "Node", "GPU", "Use now", "Holds", "Largest", "GPU time", "Pid",
        ],
        text_columns: 2,
        rows: rows.collect(),
        total: all.len(),
    }
}

/// The GPUs of one node over time.
pub struct GpuSeries {
    pub node: String,
    /// In each column, the mean of their use and the sum of their memory.
    pub columns: Vec<GpuLevel>,
    pub total_bytes: Option<u64>,
}

/// `count` equal stretches on the heaviest node or, if no GPU was measured there, on the first that has one.
pub fn series(report: &Report, count: usize) -> Option<GpuSeries> {
    let measured = || report.gpus.iter().filter(|it| it.is_measured());
    let first = (measured().find(|it| it.node == report.peak_node)).or(measured().next())?;
    let gpus = Vec::from_iter(measured().filter(|it| it.node == first.node));
    let column = |index: usize| {
        let [from, to] =
            [index, index + 1].map(|it| report.timeline_seconds * it as f64 / count as f64);
        let levels = Vec::from_iter(gpus.iter().map(|it| it.level_in(from, to)));
        let shares = Vec::from_iter(levels.iter().filter_map(|it| it.utilization));
        GpuLevel {
            utilization: (!shares.is_empty())
                .then(|| shares.iter().sum::<f64>() / shares.len() as f64),
            memory_bytes: levels
                .iter()
                .filter_map(|it| it.memory_bytes)
                .reduce(u64::saturating_add),
        }
    };
    let totals = gpus.iter().map(|it| it.device.total_memory_bytes);
    Some(GpuSeries {
        node: printable(&first.node),
        columns: (0..count).map(column).collect(),
        total_bytes: totals
            .into_iter()
            .try_fold(0_u64, |sum, it| sum.checked_add(it?)),
    })
}

impl GpuSeries {
    /// `None` if the driver does not show it. A column with no reading is 0.
    pub fn utilization(&self) -> Option<Vec<f64>> {
        self.figure(|it| it.utilization)
    }

    pub fn memory_bytes(&self) -> Option<Vec<f64>> {
        self.figure(|it| Some(it.memory_bytes? as f64))
    }

    fn figure(&self, of: fn(&GpuLevel) -> Option<f64>) -> Option<Vec<f64>> {
        let values = self.columns.iter().map(|it| of(it).unwrap_or(0.0));
        self.columns.iter().find_map(of).map(|_| values.collect())
    }
}
