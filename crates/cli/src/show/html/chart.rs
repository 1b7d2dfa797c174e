//! The geometry of the page's charts.

use std::fmt::Write;

use steptally_core::name::printable;
use steptally_core::report::Report;
use steptally_core::units::{size, time};
use steptally_core::view::{self, Column};

use crate::show::gpus::{self, GpuSeries};

/// The plotting area, in the units of the template's `viewBox`. Only its width is stretched.
const WIDTH: f64 = 800.0;
const MEMORY_HEIGHT: f64 = 200.0;
const CPU_HEIGHT: f64 = 100.0;
const COLUMNS: usize = 400;
const TIME_TICKS: u32 = 4;
/// A line higher than this many peaks would flatten the rest, so it is left off the scale.
const TALLEST_IN_PEAKS: f64 = 4.0;

pub struct Chart {
    pub title: &'static str,
    pub node: String,
    pub height: f64,
    /// The shapes to draw, from back to front.
    pub shapes: Vec<Shape>,
    pub levels: Vec<Tick>,
    pub times: Vec<Tick>,
}

pub struct Shape {
    pub class: &'static str,
    pub label: String,
    pub path: String,
}

pub struct Tick {
    /// A level's pixels from the top, or a time's percent of the width.
    pub at: f64,
    pub label: String,
}

struct Scale {
    top: f64,
    height: f64,
}

impl Scale {
    fn y(&self, value: f64) -> f64 {
        self.height * (1.0 - (value / self.top).clamp(0.0, 1.0))
    }

    /// A stepped line from left to right. An area is closed along the bottom.
    fn path(&self, values: impl ExactSizeIterator<Item = f64>, is_area: bool) -> String {
        let step = WIDTH / values.len() as f64;
        let mut heights = values.map(|it| self.y(it)).enumerate().peekable();
        let start = heights
            .peek()
            .filter(|_| !is_area)
            .map_or(self.height, |it| it.1);
        let (mut path, mut last) = (format!("M0 {start:.1}"), start);
        for (index, y) in heights {
            if (y - last).abs() >= 0.1 {
                let _ = write!(path, "H{:.1}V{y:.1}", index as f64 * step);
                last = y;
            }
        }
        let end = if is_area {
            format!("V{}Z", self.height)
        } else {
            String::new()
        };
        format!("{path}H{WIDTH}{end}")
    }

    /// A line that is off the scale is only named: along the top, a far limit would look near.
    fn line(&self, class: &'static str, label: String, value: f64) -> Shape {
        let path = (value <= self.top).then(|| self.path([value].into_iter(), false));
        Shape {
            class,
            label,
            path: path.unwrap_or_default(),
        }
    }

    /// The ticks of an axis, at multiples of a power of two, which suits both bytes and CPUs.
    fn ticks(&self, label: impl Fn(f64) -> String) -> Vec<Tick> {
        let step = (self.top / 5.0).log2().ceil().exp2().max(1.0);
        let values = (0..=5)
            .map(|it| f64::from(it) * step)
            .filter(|it| *it <= self.top);
        values
            .map(|it| Tick {
                at: self.y(it),
                label: label(it),
            })
            .collect()
    }
}

pub fn charts(report: &Report) -> Vec<Chart> {
    let columns = view::series(report, COLUMNS);
    if columns.is_empty() {
        return Vec::new();
    }
    let mut charts = vec![memory(report, &columns), cpu(report, &columns)];
    if let Some(series) = gpus::series(report, COLUMNS) {
        charts.extend(gpu_use(report, &series));
        charts.extend(gpu_memory(report, &series));
    }
    charts
}

fn memory(report: &Report, columns: &[Column]) -> Chart {
    let memory = report.memory;
    let tallest = (memory.peak_bytes.max(1) as f64) * TALLEST_IN_PEAKS;
    let lines = [memory.limit_bytes.unwrap_or(0), memory.rss_sum_peak_bytes];
    let fitting = lines
        .map(|it| it as f64)
        .into_iter()
        .filter(|it| *it <= tallest);
    let scale = Scale {
        top: 1.15 * fitting.fold(tallest / TALLEST_IN_PEAKS, f64::max),
        height: MEMORY_HEIGHT,
    };
    let name = |what: &str, bytes: u64| {
        let beyond = if bytes as f64 > scale.top {
            " (off the scale)"
        } else {
            ""
        };
        format!("{what} {}{beyond}", size(bytes))
    };

    type Part = fn(&Column) -> f64;
    let kinds: [(&str, &str, Part); 4] = [
        ("swap", "Swapped out", |it| it.swap_bytes),
        ("huge", "Huge pages", |it| it.hugetlb_bytes),
        ("shared", "Shared memory", |it| it.shared_bytes),
        ("own", "The programs' own", |it| it.memory_bytes),
    ];
    // Each kind is drawn over what is left of the total once those above it are taken off.
    let mut tops: Vec<f64> = columns.iter().map(|it| it.memory_bytes).collect();
    let mut shapes = Vec::new();
    for (class, label, part) in kinds {
        if columns.iter().any(|it| part(it) >= 1.0) {
            let path = scale.path(tops.iter().copied(), true);
            shapes.push(Shape {
                class,
                label: label.into(),
                path,
            });
        }
        tops.iter_mut()
            .zip(columns)
            .for_each(|(top, it)| *top -= part(it));
    }
    shapes.push(Shape {
        class: "slurm",
        label: name("Slurm's figure, up to", memory.rss_sum_peak_bytes),
        path: scale.path(columns.iter().map(|it| it.rss_sum_bytes), false),
    });
    shapes.extend(
        memory
            .limit_bytes
            .map(|it| scale.line("limit", name("Limit", it), it as f64)),
    );
    Chart {
        title: "Memory in use",
        node: printable(&report.peak_node),
        height: scale.height,
        shapes,
        levels: scale.ticks(size_label),
        times: times(report),
    }
}

fn cpu(report: &Report, columns: &[Column]) -> Chart {
    let (busy, cpus) = (
        columns.iter().map(|it| it.busy_cpus),
        view::node_cpus(report),
    );
    let scale = Scale {
        top: 1.15 * busy.clone().fold(cpus.map_or(1.0, f64::from), f64::max),
        height: CPU_HEIGHT,
    };
    let mut shapes = vec![Shape {
        class: "cpu",
        label: "Busy".into(),
        path: scale.path(busy, true),
    }];
    shapes.extend(cpus.map(|it| scale.line("limit", format!("Allocated: {it}"), it.into())));
    Chart {
        title: "CPUs",
        node: printable(&report.peak_node),
        height: scale.height,
        shapes,
        levels: scale.ticks(|it| format!("{it:.0}")),
        times: times(report),
    }
}

fn gpu_use(report: &Report, series: &GpuSeries) -> Option<Chart> {
    let scale = Scale {
        top: 1.15,
        height: CPU_HEIGHT,
    };
    let tick = |share: f64| Tick {
        at: scale.y(share),
        label: view::percent(share),
    };
    Some(Chart {
        title: "GPU use",
        node: series.node.clone(),
        height: scale.height,
        shapes: vec![Shape {
            class: "cpu",
            label: "Busy, on average over its GPUs".into(),
            path: scale.path(series.utilization()?.into_iter(), true),
        }],
        levels: [0.0, 0.5, 1.0].map(tick).into(),
        times: times(report),
    })
}

fn gpu_memory(report: &Report, series: &GpuSeries) -> Option<Chart> {
    let held = series.memory_bytes()?;
    let total_bytes = series.total_bytes.unwrap_or(0);
    let scale = Scale {
        top: 1.15
            * held
                .iter()
                .copied()
                .fold(total_bytes.max(1) as f64, f64::max),
        height: CPU_HEIGHT,
    };
    let mut shapes = vec![Shape {
        class: "own",
        label: "In use".into(),
        path: scale.path(held.into_iter(), true),
    }];
    let line = |bytes| {
        scale.line(
            "limit",
            format!("On its GPUs: {}", size(bytes)),
            bytes as f64,
        )
    };
    shapes.extend(series.total_bytes.map(line));
    Some(Chart {
        title: "GPU memory",
        node: series.node.clone(),
        height: scale.height,
        shapes,
        levels: scale.ticks(size_label),
        times: times(report),
    })
}

fn size_label(bytes: f64) -> String {
    if bytes > 0.0 {
        size(bytes as u64)
    } else {
        "0".into()
    }
}

fn times(report: &Report) -> Vec<Tick> {
    let tick = |share: f64| Tick {
        at: share * 100.0,
        label: time(share * report.timeline_seconds),
    };
    (1..=TIME_TICKS)
        .map(|it| tick(f64::from(it) / f64::from(TIME_TICKS)))
        .collect()
}
