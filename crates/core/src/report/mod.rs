//! Merges the records of a job's steps and nodes into one account of the job.

pub(crate) mod notes;
mod step;
mod timing;
mod weight;

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

pub use self::step::{Step, WATCHER};
use self::timing::Timing;
pub use self::weight::weight_bytes;
use crate::record::{
    self, ALLOCATION, Cpu, FORMAT, Io, Job, Memory, Origin, Outcome, Record, SlurmView, State,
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
    /// That of `peak_node`, the node with the highest peak.
    pub memory: Memory,
    pub peak_node: String,
    pub cpu: Cpu,
    pub io: Io,
    /// What a reader should know before trusting the figures.
    pub notes: Vec<String>,
    pub steps: Vec<Step>,
}

impl Report {
    /// One report for each run of a job id, oldest first.
    pub fn of_runs(records: Vec<Record>) -> Vec<Self> {
        let mut records = record::latest(records);
        // `steptally run` inside a job that the plugin watches measures a part of it again.
        if (records.iter()).any(|it| it.origin == Origin::Plugin && it.step != ALLOCATION) {
            records.retain(|it| it.origin == Origin::Plugin);
        }
        let runs = split_into_runs(records);
        let count = runs.len();
        let reports = runs.into_iter().enumerate();
        reports
            .map(|(index, records)| Self::of_run(records, index + 1, count))
            .collect()
    }

    /// The report of one step alone, against its own limit and CPUs.
    pub fn of_step(&self, step: &str) -> Option<Self> {
        let nodes = &self.steps.iter().find(|it| it.step == step)?.nodes;
        let alone = |it: &Record| Record {
            job_memory: it.memory,
            request: None,
            slurm: None,
            job: Job {
                is_one_step: true,
                ..it.job.clone()
            },
            ..it.clone()
        };
        let mut report = Self::of_run(nodes.iter().map(alone).collect(), self.run, self.runs);
        report.job.is_one_step = self.job.is_one_step;
        if self.state.has_ended() && report.state == State::Cancelled {
            report.state = self.state;
        }
        report.job.cpus = nodes
            .iter()
            .try_fold(0_u32, |sum, it| sum.checked_add(it.cpus?));
        Some(report)
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> + Clone {
        self.steps.iter().flat_map(|step| &step.nodes)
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
        totals_by_node(self.records())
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

    /// CPU time that the allocation could have given.
    pub fn core_seconds(&self) -> Option<f64> {
        Some(f64::from(self.job.cpus?) * self.elapsed_seconds).filter(|it| *it > 0.0)
    }

    fn of_run(mut records: Vec<Record>, run: usize, runs: usize) -> Self {
        let timing = Timing::of(&records);
        // The batch step knows most about the job, and the extern step least.
        let best_informed = records.iter().min_by_key(|it| step_order(&it.step));
        let mut job = best_informed.map(|it| it.job.clone()).unwrap_or_default();
        job.node_list = records.iter().find_map(|it| it.job.node_list.clone());
        let allocation = records.extract_if(.., |it| it.step == ALLOCATION).last();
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

        let mut by_step: BTreeMap<_, Vec<Record>> = BTreeMap::new();
        for record in records {
            by_step
                .entry(step_order(&record.step))
                .or_default()
                .push(record);
        }
        let steps: Vec<Step> = by_step.into_values().map(Step::of).collect();
        let outcome = job_outcome(&steps, allocation.as_ref().map(|it| it.outcome));
        Self {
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
            memory,
            peak_node,
            cpu: steps.iter().map(|step| step.cpu).sum(),
            io: steps.iter().map(|step| step.io).sum(),
            steps,
        }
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

fn step_order(step: &str) -> (u8, u64, String) {
    match (step, step.parse()) {
        (_, Ok(number)) => (1, number, String::new()),
        ("extern", _) => (2, 0, String::new()),
        _ => (0, 0, step.to_owned()),
    }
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

/// A requeued job keeps its id, and ids wrap round. `records` are in order of their starts.
fn split_into_runs(records: Vec<Record>) -> Vec<Vec<Record>> {
    let mut runs: Vec<Vec<Record>> = Vec::new();
    let mut seen = HashSet::new();
    let mut script_end_ms = None;
    for record in records {
        let is_script = record.step == "batch" || record.step == ALLOCATION;
        let node = if is_script { "" } else { &record.node };
        let place = (record.step.clone(), node.to_owned());
        let is_new_run = match (record.origin, runs.last().and_then(|run| run.last())) {
            (_, None) => true,
            (Origin::Run, Some(last)) => last.job.restarts != record.job.restarts,
            (Origin::Plugin, _) => {
                // Nodes' clocks differ a little.
                seen.contains(&place)
                    || script_end_ms.is_some_and(|end| record.started_ms > end + 1000)
            }
        };
        if is_new_run {
            runs.push(Vec::new());
            seen.clear();
            script_end_ms = None;
        }
        if is_script && record.has_ended() {
            script_end_ms = Some(record.updated_ms().min(u64::MAX / 2));
        }
        seen.insert(place);
        if let Some(run) = runs.last_mut() {
            run.push(record);
        }
    }
    runs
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
