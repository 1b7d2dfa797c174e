//! Merges the records of a job's steps and nodes into one account of the job.

mod fold;
mod gpus;
mod hidden_work;
pub(crate) mod notes;
mod runs;
mod step;
pub(crate) mod timing;
mod unassigned_gpus;
mod weight;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::Serialize;

pub use self::fold::{Detail, Folded, NodeRecords, TooHeavy};
use self::gpus::NodeGpus;
pub use self::gpus::{GpuUse, IdleStretch};
use self::hidden_work::HiddenWork;
use self::runs::{is_plugins, split_into_runs};
use self::step::span;
pub use self::step::{Step, WATCHER};
use self::step::{alone, step_order};
use self::timing::Timing;
use self::unassigned_gpus::{count_unassigned, may_hide_use};
pub use self::weight::weight_bytes;
use crate::record::{
    self, ALLOCATION, Command, Cpu, FORMAT, Io, Job, Memory, Origin, Outcome, Record, Request,
    SlurmView, State, Waiting,
};

#[derive(Debug, Clone, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Report {
    pub format: u32,
    #[serde(flatten)]
    pub job: Job,
    /// How many runs have had this job id, and which of them this is, from 1.
    pub runs: usize,
    pub run: usize,
    pub outcome: Outcome,
    /// The state that sacct gives the job.
    pub state: State,
    pub started_ms: u64,
    /// As in sacct: the length of the allocation, less the time for which it was suspended.
    pub elapsed_seconds: f64,
    pub suspended_seconds: f64,
    /// What slurmctld said at the job's end, if it was asked and answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slurm: Option<SlurmView>,
    /// No record tells of the job as a whole, which may differ from its steps in state and length.
    #[serde(skip)]
    pub lacks_allocation: bool,
    /// The start of the first step, and the time by the clock until the end of the last.
    #[serde(skip)]
    pub timeline_start_ms: u64,
    #[serde(skip)]
    pub timeline_seconds: f64,
    /// That of `peak_node`, the node with the highest peak.
    pub memory: Memory,
    pub peak_node: String,
    pub cpu: Cpu,
    pub io: Io,
    /// In order of node and of Slurm's index, and then those that no step was given.
    pub gpus: Vec<GpuUse>,
    /// What a reader should know before trusting the figures.
    pub notes: Vec<String>,
    pub steps: Vec<Step>,
    /// Set if the job is so large that `steps` holds only some of its records.
    #[serde(skip)]
    pub folded: Option<Arc<Folded>>,
}

impl Report {
    /// One report for each run of a job id, oldest first.
    pub fn of_runs(records: Vec<Record>) -> Vec<Self> {
        let mut records = record::latest(records);
        // `steptally run` inside a job that the plugin watches measures a part of it again.
        if records.iter().any(is_plugins) {
            records.retain(|it| it.origin == Origin::Plugin);
        }
        let runs = split_into_runs(records);
        let count = runs.len();
        let reports = runs.into_iter().enumerate();
        reports
            .map(|(index, records)| Self::of_run(records, None, index + 1, count))
            .collect()
    }

    /// Like [`Report::of_runs`], with the same totals, for a job whose records do not fit in memory
    /// together. It keeps only those that the views need.
    pub fn of_large_job(source: Arc<dyn NodeRecords>) -> Result<Vec<Self>, TooHeavy> {
        let runs = fold::runs(&source)?;
        let count = runs.len();
        let report = |(index, (records, folded))| Self::of_run(records, folded, index + 1, count);
        Ok(runs.into_iter().enumerate().map(report).collect())
    }

    /// The report of one step alone, against its own limit and CPUs.
    pub fn of_step(&self, step: &str) -> Option<Self> {
        let nodes = &self.steps.iter().find(|it| it.step == step)?.nodes;
        let (records, folded) = match &self.folded {
            Some(folded) => fold::step(folded, step).ok()??,
            None => (nodes.iter().cloned().map(alone).collect(), None),
        };
        let cpus = match &folded {
            Some(folded) => folded.cpus_of(step),
            None => (records.iter()).try_fold(0_u32, |sum, it| sum.checked_add(it.cpus?)),
        };
        let mut report = Self::of_run(records, folded, self.run, self.runs);
        report.lacks_allocation = false;
        report.job.is_one_step = self.job.is_one_step;
        if self.state.has_ended() && report.state == State::Cancelled {
            report.state = self.state;
        }
        report.job.cpus = cpus;
        Some(report)
    }

    /// The commands of all records. A name may come more than once.
    pub fn commands(&self) -> impl Iterator<Item = &Command> {
        let folded = self.folded.iter().flat_map(|it| it.commands());
        folded.chain(self.unfolded().flat_map(|it| &it.commands))
    }

    /// Parts that add up to the job's time without a CPU, its time blocked, and its use of storage.
    pub fn waiting(&self) -> impl Iterator<Item = &Waiting> {
        let folded = self.folded.iter().map(|it| it.waiting());
        folded.chain(self.unfolded().map(|it| &it.waiting))
    }

    fn unfolded(&self) -> impl Iterator<Item = &Record> {
        self.records().take_while(|_| self.folded.is_none())
    }

    /// Of a [folded](Report::folded) job, these are all of the peak node's, at least one of each
    /// step and each node, and those that stand out. Never add them up.
    pub fn records(&self) -> impl Iterator<Item = &Record> + Clone {
        self.steps.iter().flat_map(|step| &step.nodes)
    }

    /// What the job asked for, if that is on record.
    pub fn request(&self) -> Option<&Request> {
        self.records().find_map(|it| it.request.as_ref())
    }

    pub(crate) fn hidden_work(&self) -> HiddenWork {
        HiddenWork::of(&self.steps, self.commands())
    }

    pub fn on_peak_node(&self) -> impl Iterator<Item = &Record> {
        self.records().filter(|it| it.node == self.peak_node)
    }

    /// The record that contributed most to the job's peak.
    pub fn heaviest(&self) -> Option<&Record> {
        self.on_peak_node().max_by_key(|it| it.memory.peak_bytes)
    }

    /// How many nodes have sent a record, and how many should have.
    pub fn nodes_heard(&self) -> (usize, usize) {
        let heard: HashSet<&str> = self.records().map(|it| it.node.as_str()).collect();
        let due = self.steps.iter().map(|step| step.node_count as usize).max();
        (heard.len(), due.unwrap_or(0).max(heard.len()))
    }

    /// Each node's peak over all the steps, and the CPU time used there.
    pub fn nodes(&self) -> BTreeMap<&str, (Memory, Cpu)> {
        match &self.folded {
            Some(folded) => folded.nodes(),
            None => totals_by_node(self.records()),
        }
    }

    /// The job's nodes as Slurm writes them, or else those that have sent a record.
    pub fn node_list(&self) -> String {
        let heard = || Vec::from_iter(self.nodes().into_keys()).join(",");
        self.job.node_list.clone().unwrap_or_else(heard)
    }

    /// The memory of all the job's nodes together. One with no record counts as the others do.
    pub fn allocated_bytes(&self) -> Option<u64> {
        let limits = Vec::from_iter((self.nodes().into_values()).filter_map(|it| it.0.limit_bytes));
        let heard = limits.len() as u64;
        let unheard = u64::from(self.job.node_count.unwrap_or(0)).saturating_sub(heard);
        let slurms = self.slurm.as_ref().and_then(|it| it.allocated_bytes);
        slurms.filter(|_| unheard > 0).or_else(|| {
            let sum = limits.into_iter().reduce(u64::saturating_add)?;
            Some(sum.saturating_add((sum / heard).saturating_mul(unheard)))
        })
    }

    /// The time in which its steps could work: that of the timeline, less suspended time.
    pub fn working_seconds(&self) -> f64 {
        (self.timeline_seconds - self.suspended_seconds).max(0.0)
    }

    /// CPU time that the allocation could have given.
    pub fn core_seconds(&self) -> Option<f64> {
        Some(f64::from(self.job.cpus?) * self.elapsed_seconds).filter(|it| *it > 0.0)
    }

    /// The mean use of those of its GPUs whose use was measured, from 0 to 1.
    pub fn gpu_utilization(&self) -> Option<f64> {
        let measured =
            (self.gpus.iter()).filter_map(|it| Some((it.mean_utilization?, it.measured_seconds)));
        let (busy, all) = measured.fold((0.0, 0.0), |sum, (share, seconds)| {
            (sum.0 + share * seconds, sum.1 + seconds)
        });
        (all > 0.0).then(|| busy / all)
    }

    fn of_run(mut records: Vec<Record>, folded: Option<Folded>, run: usize, runs: usize) -> Self {
        let timing = Timing::of(&records);
        // The batch step knows most about the job, and the extern step least.
        let best_informed = records.iter().min_by_key(|it| step_order(&it.step));
        let mut job = best_informed.map(|it| it.job.clone()).unwrap_or_default();
        job.sluid = records.iter().find_map(|it| it.job.sluid.clone());
        job.node_list = records.iter().find_map(|it| it.job.node_list.clone());
        let allocation = records.extract_if(.., |it| it.step == ALLOCATION).last();
        let (timeline_start_ms, timeline_seconds) = span(&records);
        // Of nodes with the same peak, the first by name.
        let (peak_node, memory) = (totals_by_node(&records).into_iter().rev())
            .max_by_key(|(_, (memory, _))| memory.peak_bytes)
            .map(|(node, (memory, _))| (node.to_owned(), memory))
            .unwrap_or_else(|| {
                (
                    String::new(),
                    allocation
                        .as_ref()
                        .map(|it| it.job_memory)
                        .unwrap_or_default(),
                )
            });

        let on_nodes = match &folded {
            Some(folded) => folded.gpus(),
            None => gpus_by_node(&records),
        };
        let time = timing.with_gpus(timeline_start_ms, timeline_seconds, allocation.as_ref());
        let of_node = |(node, found)| GpuUse::on_node(node, found, time);
        let gpus = Vec::from_iter(on_nodes.into_iter().flat_map(of_node));

        let mut by_step: BTreeMap<_, Vec<Record>> = BTreeMap::new();
        for record in records {
            by_step
                .entry(step_order(&record.step))
                .or_default()
                .push(record);
        }
        let mut steps: Vec<Step> = by_step.into_values().map(Step::of).collect();
        if let Some(folded) = &folded {
            steps.iter_mut().for_each(|it| folded.complete(it));
        }
        let outcome = job_outcome(&steps, allocation.as_ref().map(|it| it.outcome));
        let mut report = Self {
            notes: (notes::on_time(&timing, &steps).into_iter())
                .chain(notes::notes(&steps, memory, &peak_node))
                .collect(),
            format: FORMAT,
            job,
            runs,
            run,
            outcome,
            state: timing::state(outcome, &steps, timing.slurm.as_ref()),
            started_ms: timing.started_ms,
            elapsed_seconds: timing.elapsed_seconds,
            suspended_seconds: timing.suspended_seconds,
            slurm: timing.slurm,
            lacks_allocation: timing.lacks_allocation,
            timeline_start_ms,
            timeline_seconds,
            memory,
            peak_node,
            cpu: steps.iter().map(|step| step.cpu).sum(),
            io: steps.iter().map(|step| step.io).sum(),
            gpus,
            steps,
            folded: folded.map(Arc::new),
        };
        let unassigned = count_unassigned(&report.gpus, &report.job, &report.steps);
        if unassigned > 0 {
            let is_idle =
                !report.hidden_work().is_possible && !report.steps.iter().any(may_hide_use);
            report
                .gpus
                .extend(vec![GpuUse::unassigned(time, is_idle); unassigned]);
        }
        report.notes.extend(gpus::notes(&report.gpus));
        report
            .notes
            .extend(report.folded.iter().flat_map(|it| it.notes()));
        report
    }
}

fn totals_by_node<'a>(
    records: impl IntoIterator<Item = &'a Record>,
) -> BTreeMap<&'a str, (Memory, Cpu)> {
    let mut nodes: BTreeMap<&str, (Memory, Cpu)> = BTreeMap::new();
    for record in records {
        let (memory, cpu) = nodes.entry(&record.node).or_default();
        *memory = memory.higher(record.memory).higher(record.job_memory);
        *cpu = [*cpu, record.cpu].into_iter().sum();
    }
    nodes
}

fn gpus_by_node(records: &[Record]) -> Vec<(&str, NodeGpus)> {
    let mut nodes: BTreeMap<&str, Vec<&Record>> = BTreeMap::new();
    for record in records.iter().filter(|it| NodeGpus::concerns(it)) {
        nodes.entry(&record.node).or_default().push(record);
    }
    let merged = |(node, records): (_, Vec<_>)| Some((node, NodeGpus::of(records.into_iter())?));
    nodes.into_iter().filter_map(merged).collect()
}

/// The end of the script or the allocation decides, as in Slurm, unless memory killed something on the way.
fn job_outcome(steps: &[Step], allocation: Option<Outcome>) -> Outcome {
    let is_work = |it: &Step| it.step != "extern" && !it.is_watcher();
    let has_work = steps.iter().any(is_work);
    let worked = || steps.iter().filter(|it| is_work(it) || !has_work);
    let script = worked().find(|it| matches!(it.step.as_str(), "batch" | "interactive"));
    let worst = worked().map(|it| it.outcome).max().unwrap_or_default();
    match (allocation.or(script.map(|it| it.outcome)), worst) {
        (Some(Outcome::Interrupted), _) => Outcome::Interrupted,
        (_, Outcome::OverLimit | Outcome::KernelOom) | (None, _) => worst,
        (Some(outcome), _) => outcome,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bounds::Bounds;

    fn record(step: &str, node: &str, started_s: u64, peak: u64) -> Record {
        Record {
            step: step.into(),
            node: node.into(),
            started_ms: started_s * 1000,
            elapsed_seconds: 10.0,
            outcome: Outcome::Completed,
            memory: Memory::new(Bounds::exact(peak), None, peak),
            cpu: Cpu {
                user_seconds: 1.0,
                system_seconds: 0.0,
            },
            ..Record::default()
        }
    }

    #[test]
    fn memory_is_the_heaviest_nodes_and_cpu_is_the_sum() {
        let records = vec![
            record("0", "a", 1, 100),
            record("0", "b", 1, 700),
            record("1", "a", 20, 200),
        ];
        let report = &Report::of_runs(records)[0];
        assert_eq!(
            (report.peak_node.as_str(), report.memory.peak_bytes),
            ("b", 700)
        );
        assert_eq!(report.cpu.user_seconds, 3.0);
        assert_eq!(report.steps[0].nodes.len(), 2);
    }

    #[test]
    fn a_requeued_job_has_a_report_for_each_run_even_on_other_nodes() {
        let reports = Report::of_runs(vec![
            record("batch", "a", 1, 100),
            record("0", "a", 2, 100),
            record("extern", "b", 200, 1),
            record("batch", "b", 201, 300),
        ]);
        let peaks: Vec<_> = reports
            .iter()
            .map(|it| (it.steps.len(), it.memory.peak_bytes))
            .collect();
        assert_eq!(peaks, [(2, 100), (2, 300)]);
    }

    #[test]
    fn a_running_job_is_as_old_as_its_latest_checkpoint() {
        let script = Record {
            outcome: Outcome::Running,
            ..record("batch", "a", 1, 1)
        };
        let report = &Report::of_runs(vec![script, record("0", "a", 31, 1)])[0];
        assert_eq!(report.elapsed_seconds, 40.0);
    }

    #[test]
    fn a_failed_step_does_not_fail_its_script_but_a_memory_kill_shows() {
        for (step, job) in [
            (Outcome::Failed, Outcome::Completed),
            (Outcome::OverLimit, Outcome::OverLimit),
        ] {
            let step = Record {
                outcome: step,
                ..record("0", "a", 2, 1)
            };
            assert_eq!(
                Report::of_runs(vec![record("batch", "a", 1, 1), step])[0].outcome,
                job
            );
        }
    }
}
