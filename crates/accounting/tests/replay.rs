//! Replays the traces in `tests/traces`, which `scripts/record-traces` recorded in real Slurm.
//!
//! `STEPTALLY_TRACES` names another folder, and `STEPTALLY_WRITE_FIGURES=1` rewrites its figures.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use flate2::read::GzDecoder;
use serde::Deserialize;
use steptally_accounting::action::Action;
use steptally_accounting::input::Input;
use steptally_accounting::trace::{Trace, TraceError, header_line, input_line};
use steptally_accounting::tracker::Tracker;
use steptally_core::bounds::Bounds;
use steptally_core::record::{EventKind, Record};
use steptally_core::units::{KIB, MIB};

/// The kernel's page counters are batched per CPU.
const COUNTER_ERROR_BYTES: u64 = 2 * MIB;

/// What a workload printed of itself.
#[derive(Debug, Deserialize)]
struct Truth {
    peak_bytes: u64,
    /// The most that its processes' stacks and heaps can add.
    overhead_bytes: u64,
    cpu_seconds: f64,
    cpu_with_exits_seconds: f64,
}

struct Recorded {
    name: String,
    trace: Trace,
    record: Record,
    /// `None` for a job that was killed.
    truth: Option<Truth>,
}

fn folder() -> PathBuf {
    let kept = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/traces");
    std::env::var_os("STEPTALLY_TRACES").map_or(kept, PathBuf::from)
}

static RECORDED: LazyLock<Vec<Recorded>> = LazyLock::new(|| {
    let load = |path: PathBuf| {
        let name = path.file_name()?.to_str()?.strip_suffix(".trace.gz")?;
        let mut text = Vec::new();
        GzDecoder::new(std::fs::File::open(&path).unwrap())
            .read_to_end(&mut text)
            .unwrap();
        let trace = Trace::parse(&text).unwrap();
        let truth = std::fs::read(folder().join(format!("{name}.truth.json"))).ok();
        Some(Recorded {
            name: name.into(),
            record: trace.replay().record,
            trace,
            truth: truth.map(|it| serde_json::from_slice(&it).unwrap()),
        })
    };
    let paths = std::fs::read_dir(folder())
        .unwrap()
        .map(|it| it.unwrap().path());
    let mut all: Vec<_> = paths.filter_map(load).collect();
    all.sort_by(|a, b| a.name.cmp(&b.name));
    all
});

/// Fails with every trace for which `fault` finds one, and if there is none to check.
fn check_all(is_chosen: impl Fn(&str) -> bool, fault: impl Fn(&Recorded) -> Option<String>) {
    let chosen: Vec<_> = RECORDED.iter().filter(|it| is_chosen(&it.name)).collect();
    assert!(!chosen.is_empty(), "no such trace");
    let named = |it: &&Recorded| Some(format!("{}: {}", it.name, fault(it)?));
    let faults: Vec<_> = chosen.iter().filter_map(named).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn check_truths(is_chosen: impl Fn(&str) -> bool, holds: impl Fn(&Record, &Truth) -> bool) {
    check_all(
        |name| !is_killed(name) && is_chosen(name),
        |it| {
            let truth = it.truth.as_ref().expect("a job that finished has a truth");
            let Record { memory, cpu, .. } = it.record;
            (!holds(&it.record, truth)).then(|| format!("{memory:?}, {cpu:?}, but {truth:?}"))
        },
    );
}

fn is_killed(name: &str) -> bool {
    name.contains("-killed-")
}

/// The memory for which the step was killed, and its limit.
fn kill(record: &Record) -> Option<(u64, u64)> {
    record.events.iter().find_map(|it| match it.what {
        EventKind::OverLimit {
            killed: true,
            used_bytes,
            limit_bytes,
            ..
        } => Some((used_bytes, limit_bytes)),
        _ => None,
    })
}

#[test]
fn the_bounds_hold_the_truth() {
    check_truths(
        |_| true,
        |record, truth| {
            let peak = record.memory.peak();
            peak.min <= truth.peak_bytes + truth.overhead_bytes + COUNTER_ERROR_BYTES
                && truth.peak_bytes <= peak.max + COUNTER_ERROR_BYTES
        },
    );
}

#[test]
fn each_workloads_peak_is_right_within_3_percent_and_8_mib() {
    // Without a cgroup, a file that no process holds cannot always be tied to the job.
    check_truths(
        |name| !name.contains("-random-") && name != "proc-tmpfs",
        |record, truth| {
            record.memory.peak_bytes.abs_diff(truth.peak_bytes)
                <= truth.peak_bytes * 3 / 100 + 8 * MIB
        },
    );
}

#[test]
fn each_workloads_cpu_time_is_counted_once() {
    check_truths(
        |name| !name.contains("-random-"),
        |record, truth| {
            let least = truth.cpu_seconds - (truth.cpu_seconds * 0.03).max(0.01);
            let most = truth.cpu_seconds.max(truth.cpu_with_exits_seconds) * 1.1 + 0.15;
            (least..=most).contains(&record.cpu.total_seconds())
        },
    );
}

#[test]
fn a_job_over_its_limit_is_killed_and_no_other_is() {
    check_all(is_killed, |it| match kill(&it.record) {
        Some((used_bytes, limit_bytes)) if used_bytes > limit_bytes => None,
        other => Some(format!("the kill is {other:?}")),
    });
    check_truths(|_| true, |record, _| record.events.is_empty());
}

#[test]
fn no_job_is_killed_or_held_under_a_limit_of_its_true_peak() {
    check_all(
        |name| !is_killed(name),
        |it| {
            let truth = it.truth.as_ref()?;
            let limit_bytes = truth.peak_bytes + truth.overhead_bytes + COUNTER_ERROR_BYTES;
            let mut trace = it.trace.clone();
            trace.setup.limits.step_bytes = Some(limit_bytes);
            let is_harm = |it: &Action| match it {
                Action::Count { hold } => !hold.is_empty(),
                other => matches!(other, Action::Kill(_)),
            };
            (trace.replay().actions.iter().any(is_harm)).then(|| format!("harmed at {limit_bytes}"))
        },
    );
}

#[test]
fn the_same_inputs_give_the_same_figures_and_actions_after_a_round_trip() {
    check_all(
        |name| name.contains("-random-1") || name.ends_with("names") || is_killed(name),
        |Recorded { trace, .. }| {
            let mut text = header_line(trace.setup);
            text.extend(trace.inputs.iter().flat_map(input_line));
            (Trace::parse(&text).unwrap().replay() != trace.replay()).then(|| "they differ".into())
        },
    );
}

#[test]
fn a_trace_that_is_cut_short_replays_and_a_damaged_one_names_its_line() {
    let trace = &RECORDED[0].trace;
    let with = |rest: &str| Trace::parse(&[header_line(trace.setup), rest.into()].concat());
    assert_eq!(
        with("\"alarm\"\n{\"sample\":{\"at_").unwrap().inputs,
        [Input::Alarm]
    );
    assert!(matches!(
        with("\"alarm\"\nnonsense\n"),
        Err(TraceError::Damaged(3, _))
    ));
    assert!(matches!(
        Trace::parse(b"{\"format\":1}\n"),
        Err(TraceError::NoHeader(_))
    ));
}

/// The mean of the level over the trace's samples, which shows a change that the peak hides.
fn mean_level(trace: &Trace) -> [u64; 3] {
    let mut tracker = Tracker::new(trace.setup);
    let (mut sum, mut count) = (Bounds::default(), 0);
    for input in &trace.inputs {
        tracker.step(input);
        if matches!(input, Input::Sample(_)) {
            (sum, count) = (sum + tracker.account().memory().level().total, count + 1);
        }
    }
    [sum.min, sum.best, sum.max].map(|it| it / count)
}

/// A change that is meant to move a figure rewrites the file, and its diff shows how far.
#[test]
fn no_figure_has_moved() {
    let mut figures = String::from(
        "# In KiB: the peak's lower bound, best figure and upper bound; the same of the mean level;\n\
         # the memory at a kill. Then CPU seconds.\n",
    );
    for Recorded {
        name,
        trace,
        record,
        ..
    } in RECORDED.iter()
    {
        let (peak, killed_at) = (record.memory.peak(), kill(record).unwrap_or_default().0);
        figures += &format!("{name:26}");
        for bytes in [
            &[peak.min, peak.best, peak.max][..],
            &mean_level(trace),
            &[killed_at],
        ]
        .concat()
        {
            figures += &format!("{:9}", bytes / KIB);
        }
        figures += &format!("{:8.3}\n", record.cpu.total_seconds());
    }
    let path = folder().join("figures.txt");
    if std::env::var_os("STEPTALLY_WRITE_FIGURES").is_some() {
        std::fs::write(&path, &figures).unwrap();
    }
    let kept = std::fs::read_to_string(path).unwrap();
    let moved: Vec<_> = kept
        .lines()
        .zip(figures.lines())
        .filter(|(was, is)| was != is)
        .collect();
    assert!(
        kept == figures,
        "these have moved, or a trace has come or gone: {moved:#?}"
    );
}
