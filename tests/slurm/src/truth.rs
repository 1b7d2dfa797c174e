//! What a workload says of itself, and how near to that a report must come.

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::report::{Cpu, Memory, Report};

pub const MIB: u64 = 1 << 20;

/// The kernel's page counters are batched per CPU.
const COUNTER_ERROR_BYTES: u64 = 2 * MIB;

#[derive(Clone, Copy, Debug, Default, Deserialize)]
pub struct Truth {
    /// What the job held on purpose.
    pub peak_bytes: u64,
    /// The most that its processes' stacks and heaps can add.
    pub overhead_bytes: u64,
    pub cpu_seconds: f64,
    /// With the time that processes took to exit, which their own clocks cannot show them.
    pub cpu_with_exits_seconds: f64,
    pub read_bytes: u64,
    pub write_bytes: u64,
}

pub fn shown(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / MIB as f64)
}

fn described(memory: &Memory) -> String {
    let [best, low, high] = [
        memory.peak_bytes,
        memory.peak_min_bytes,
        memory.peak_max_bytes,
    ]
    .map(|bytes| bytes.map_or("absent".to_owned(), shown));
    format!("{best} ({low} to {high})")
}

/// Within 3% + 8 MiB.
pub fn expect_bytes(what: &str, reported: Option<u64>, truth: u64) -> Result<()> {
    let reported = reported.with_context(|| format!("{what} is absent"))?;
    let tolerance = truth * 3 / 100 + 8 * MIB;
    ensure!(
        reported.abs_diff(truth) <= tolerance,
        "{what} is {}, but should be {}",
        shown(reported),
        shown(truth)
    );
    Ok(())
}

/// Whether the bounds are less than 10% of `peak_bytes` + 16 MiB apart.
pub fn is_tight(memory: &Memory, peak_bytes: u64) -> bool {
    let bounds = memory.peak_min_bytes.zip(memory.peak_max_bytes);
    bounds.is_some_and(|(low, high)| high.saturating_sub(low) < peak_bytes / 10 + 16 * MIB)
}

impl Truth {
    /// The truth of all the workloads that printed to `stdout`, had they run one after another.
    pub fn in_turn(stdout: &str) -> Result<Self> {
        Self::combined(stdout, u64::max)
    }

    /// The same, had they all been at their peaks at once.
    pub fn at_once(stdout: &str) -> Result<Self> {
        Self::combined(stdout, u64::saturating_add)
    }

    fn combined(stdout: &str, combine_peaks: fn(u64, u64) -> u64) -> Result<Self> {
        let lines = stdout
            .lines()
            .filter_map(|line| line.strip_prefix("truth "));
        let truths: Vec<Self> = lines.map(serde_json::from_str).collect::<Result<_, _>>()?;
        let total = truths.into_iter().reduce(|a, b| Self {
            peak_bytes: combine_peaks(a.peak_bytes, b.peak_bytes),
            overhead_bytes: a.overhead_bytes + b.overhead_bytes,
            cpu_seconds: a.cpu_seconds + b.cpu_seconds,
            cpu_with_exits_seconds: a.cpu_with_exits_seconds + b.cpu_with_exits_seconds,
            read_bytes: a.read_bytes + b.read_bytes,
            write_bytes: a.write_bytes + b.write_bytes,
        });
        total.with_context(|| format!("no workload printed its truth in: {stdout}"))
    }

    /// Allows for the shells and srun clients around the workloads.
    pub fn with_helpers(self, count: u64) -> Self {
        Self {
            overhead_bytes: self.overhead_bytes + count * 2 * MIB,
            ..self
        }
    }

    /// For a job whose children did not enter their own CPU time.
    pub fn with_exits(self) -> Self {
        Self {
            cpu_seconds: self.cpu_with_exits_seconds,
            ..self
        }
    }

    /// An absent upper bound claims nothing, so it holds.
    pub fn expect_within_bounds(&self, memory: &Memory) -> Result<()> {
        let best = memory.peak_bytes.context("the peak is absent")?;
        let low = memory.peak_min_bytes.context("the lower bound is absent")?;
        let high = memory.peak_max_bytes.unwrap_or(u64::MAX);
        let context = format!(
            "the peak is {}; the truth is {}",
            described(memory),
            shown(self.peak_bytes)
        );
        ensure!(
            low <= best && best <= high,
            "the figure is outside its own bounds: {context}"
        );
        ensure!(
            low <= self.peak_bytes + self.overhead_bytes + COUNTER_ERROR_BYTES,
            "the lower bound is too high: {context}"
        );
        ensure!(
            self.peak_bytes <= high.saturating_add(COUNTER_ERROR_BYTES),
            "the upper bound is too low: {context}"
        );
        Ok(())
    }

    pub fn expect_memory(&self, memory: &Memory) -> Result<()> {
        expect_bytes("the peak", memory.peak_bytes, self.peak_bytes)
            .with_context(|| described(memory))?;
        ensure!(memory.peak_max_bytes.is_some(), "the upper bound is absent");
        self.expect_within_bounds(memory)
    }

    /// For what cannot be measured exactly: the bounds hold, and the report says why they are wide.
    pub fn expect_honest_bounds(&self, report: &Report) -> Result<()> {
        self.expect_within_bounds(&report.memory)?;
        // A report can only go by its own figure.
        let best = report.memory.peak_bytes.context("the peak is absent")?;
        if is_tight(&report.memory, best) {
            return Ok(());
        }
        report
            .expect_note("the peak's bounds are wide")
            .with_context(|| format!("the peak is {}", described(&report.memory)))
    }

    pub fn expect_no_extra_cpu(&self, cpu: &Cpu) -> Result<()> {
        let most = self.cpu_seconds.max(self.cpu_with_exits_seconds);
        ensure!(
            cpu.seconds() <= most * 1.1 + 0.15,
            "CPU time is {:.3} s, but only {most:.3} s was used",
            cpu.seconds()
        );
        Ok(())
    }

    /// A few milliseconds of the task's clock pass before anything can watch it, hence the floor.
    pub fn expect_no_lost_cpu(&self, cpu: &Cpu) -> Result<()> {
        let least = self.cpu_seconds - (self.cpu_seconds * 0.03).max(0.01);
        ensure!(
            cpu.seconds() >= least,
            "CPU time is {:.3} s, but {:.3} s was used",
            cpu.seconds(),
            self.cpu_seconds
        );
        Ok(())
    }

    /// From 3% under to 10% + 0.15 s over.
    pub fn expect_cpu(&self, cpu: &Cpu) -> Result<()> {
        self.expect_no_lost_cpu(cpu)?;
        self.expect_no_extra_cpu(cpu)
    }

    pub fn expect(&self, memory: &Memory, cpu: &Cpu) -> Result<()> {
        self.expect_memory(memory)?;
        self.expect_cpu(cpu)
    }

    pub fn expect_report(&self, report: &Report) -> Result<()> {
        self.expect(&report.memory, &report.cpu_of_work())
            .with_context(|| format!("notes: {:?}", report.notes))
    }
}
