//! How steptally itself is doing on this host, over all its clusters and nodes.

use steptally_core::assessment::has_cgroup;
use steptally_core::record::Record;

use super::exposition::{Exposition, Labels, Metric};
use super::host::HostState;
use super::job::age_seconds;

const BUILD: Metric = Metric {
    name: "build_info",
    help: "1, with the version of the steptally command.",
};
const WRITTEN: Metric = Metric {
    name: "metrics_timestamp_seconds",
    help: "Unix time at which these series were written.",
};
const OFF: Metric = Metric {
    name: "switched_off",
    help: "1 while the off switch is in the state folder.",
};
const JOBS: Metric = Metric {
    name: "running_jobs",
    help: "Jobs with a running step, once for each node of this host that they run on.",
};
const STEPS: Metric = Metric {
    name: "running_steps",
    help: "Steps that have a checkpoint whose writer is alive.",
};
const INCOMPLETE: Metric = Metric {
    name: "incomplete_steps",
    help: "Running steps whose records are incomplete after a fault of steptally's.",
};
const WITHOUT_CGROUP: Metric = Metric {
    name: "steps_without_cgroup",
    help: "Running steps, but for extern ones, whose memory is estimated from /proc.",
};
const INTERRUPTED: Metric = Metric {
    name: "interrupted_steps",
    help: "Checkpoints in the state folder whose slurmstepd has died.",
};
const WAITING: Metric = Metric {
    name: "undelivered_records",
    help: "Records of ended steps that have yet to reach dir=, by the state of their job.",
};
const WAITING_BYTES: Metric = Metric {
    name: "undelivered_bytes",
    help: "Size of the undelivered records.",
};
const WAITING_AGE: Metric = Metric {
    name: "undelivered_oldest_age_seconds",
    help: "Age of the oldest undelivered record.",
};
const UNREADABLE: Metric = Metric {
    name: "unreadable_files",
    help: "Files and folders in the state folder that could not be read.",
};

pub fn add(out: &mut Exposition, host: &HostState, now_ms: u64) {
    let none = &Labels::default();
    let jobs = |are_running: bool| {
        let all = host.jobs.iter();
        all.filter(move |it| it.is_running() == are_running)
    };
    let steps = |is_counted: fn(&Record) -> bool| {
        let all = jobs(true).flat_map(|it| it.running_records());
        all.filter(|it| is_counted(it)).count() as f64
    };
    let all_waiting = host.jobs.iter().flat_map(|it| &it.waiting);
    let interrupted = all_waiting.filter(|it| it.is_interrupted).count();
    out.set(BUILD, &none.with("version", env!("CARGO_PKG_VERSION")), 1.0);
    out.set(WRITTEN, none, now_ms as f64 / 1000.0);
    out.set(OFF, none, f64::from(host.is_switched_off));
    out.set(JOBS, none, jobs(true).count() as f64);
    out.set(STEPS, none, steps(|_| true));
    out.set(INCOMPLETE, none, steps(|it| !it.complete));
    out.set(WITHOUT_CGROUP, none, steps(lacks_cgroup));
    out.set(INTERRUPTED, none, interrupted as f64);
    out.set(UNREADABLE, none, host.problems.len() as f64);

    // A running job's short steps wait on purpose. What an ended job has left is a fault.
    for (job_state, are_running) in [("running", true), ("ended", false)] {
        let labels = &none.with("job_state", job_state);
        let waiting = Vec::from_iter(jobs(are_running).flat_map(|it| &it.waiting));
        let bytes: u64 = waiting.iter().map(|it| it.bytes).sum();
        let oldest_ms = waiting.iter().map(|it| it.written_ms).min();
        out.set(WAITING, labels, waiting.len() as f64);
        out.set(WAITING_BYTES, labels, bytes as f64);
        out.set(
            WAITING_AGE,
            labels,
            oldest_ms.map(|it| age_seconds(it, now_ms)),
        );
    }
}

fn lacks_cgroup(record: &Record) -> bool {
    has_cgroup(record) == Some(false)
}
