//! The tasks, nodes and CPUs that a job asked for, was given and used.

use std::collections::BTreeSet;

use super::nodes::{by_node, is_launched, is_used, most_at_once};
use crate::record::{Command, Record, Request, Site};
use crate::report::Report;
use crate::snakemake;

/// These count the job's tasks, and may refuse to start with fewer.
const LAUNCHERS: [&str; 5] = ["mpirun", "mpiexec", "hydra_", "orte", "prte"];

#[derive(Debug, Clone)]
pub struct Layout {
    pub request: Option<Request>,
    pub site: Site,
    pub nodes: u32,
    /// These two are as asked for or, with no request on record, as the steps ran.
    pub tasks: u32,
    pub cpus_per_task: u32,
    pub allocated_cpus: u32,
    /// The nodes that ran the script, a step or an adopted process.
    pub used_nodes: u32,
    /// The most tasks that srun had running at once. It is 0 if all work was the script's own.
    pub launched_tasks: u32,
    /// Some step, or some node of one, has no record.
    pub lacks_records: bool,
    /// The job may have done work that no record shows.
    pub may_hide_work: bool,
    pub has_launcher: bool,
    pub is_snakemake_job: bool,
    /// The resource options that any step's own srun had.
    pub srun_options: BTreeSet<String>,
    /// Those of them that gave a step other CPUs or memory than the job's.
    pub unequal_srun_options: BTreeSet<String>,
    /// Its CPUs follow from other options than the numbers of tasks and of CPUs for each.
    has_implied_cpus: bool,
    /// The script's node, and the job's CPUs there.
    first_node: Option<(String, u32)>,
}

impl Layout {
    pub fn of(report: &Report) -> Self {
        let nodes = by_node(report);
        let records: Vec<&Record> = nodes.values().flatten().copied().collect();
        let tasks_of = |it: &Record| {
            if is_launched(it) {
                it.tasks.len() as u64
            } else {
                0
            }
        };
        let launched_tasks = u32::try_from(most_at_once(&records, tasks_of)).unwrap_or(u32::MAX);
        let request = report.request().cloned();
        let node_count = (report.job.node_count)
            .unwrap_or(report.nodes_heard().1 as u32)
            .max(1);
        let seen_cpus = nodes
            .values()
            .filter_map(|it| it.iter().filter_map(|it| it.cpus).max());
        let allocated_cpus = (report.job.cpus).unwrap_or(seen_cpus.fold(0, u32::saturating_add));
        let has_implied_tasks = |it: &Request| {
            it.tasks.is_none()
                && it.has_any(&["ntasks-per-gpu", "ntasks-per-socket", "gpus-per-task"])
        };
        let has_implied_cpus = request.as_ref().is_none_or(|it| {
            it.cpus_per_gpu.is_some() || it.has_any(&Request::TIED_TO_CPUS) || has_implied_tasks(it)
        });
        let tasks = match &request {
            Some(it) if has_implied_tasks(it) => {
                allocated_cpus / it.cpus_per_task.unwrap_or(1).max(1)
            }
            Some(it) => {
                (it.tasks).unwrap_or(node_count.saturating_mul(it.tasks_per_node.unwrap_or(1)))
            }
            None => launched_tasks,
        };
        let tasks = tasks.max(1);
        let cpus_per_task = match &request {
            Some(it) if !has_implied_cpus => it.cpus_per_task.unwrap_or(1),
            _ => allocated_cpus / tasks,
        };
        let hidden_work = report.hidden_work();
        let is_launcher =
            |it: &Command| it.count > 0 && LAUNCHERS.iter().any(|name| it.name.starts_with(name));
        let unequal = records.iter().flat_map(|record| {
            let is_unequal = move |name: &&String| match name.as_str() {
                "cpus-per-task" => {
                    record.cpus.map(u64::from)
                        != Some(u64::from(cpus_per_task) * record.tasks.len() as u64)
                }
                "mem" => record.memory.limit_bytes != record.job_memory.limit_bytes,
                _ => false,
            };
            record.srun_options.iter().filter(is_unequal).cloned()
        });
        let is_snakemake_job = snakemake::is_job(report);
        let script = records.iter().find(|it| it.step == "batch");
        Self {
            site: site(report),
            nodes: node_count,
            tasks,
            cpus_per_task: cpus_per_task.max(1),
            allocated_cpus: allocated_cpus.max(1),
            used_nodes: nodes.values().filter(|it| is_used(it)).count() as u32,
            launched_tasks,
            lacks_records: hidden_work.lacks_records,
            may_hide_work: hidden_work.is_possible,
            has_launcher: report.commands().any(is_launcher),
            srun_options: records
                .iter()
                .flat_map(|it| it.srun_options.clone())
                // Snakemake passes on the job's CPUs to its srun.
                .filter(|it| !(is_snakemake_job && it == "cpus-per-task"))
                .collect(),
            first_node: script.and_then(|it| Some((it.node.clone(), it.cpus?))),
            unequal_srun_options: unequal.collect(),
            is_snakemake_job,
            has_implied_cpus,
            request,
        }
    }

    pub fn asked_cpus(&self) -> u32 {
        self.tasks.saturating_mul(self.cpus_per_task)
    }

    /// What the site would give it, had it asked for so many tasks, and CPUs for each.
    pub fn cpus_given_for(&self, tasks: u32, cpus_per_task: u32) -> u32 {
        let core = self.site.partition.and_then(|it| it.cpus_per_core);
        let cpus = tasks.saturating_mul(cpus_per_task);
        (cpus.checked_next_multiple_of(core.unwrap_or(1))).unwrap_or(cpus)
    }

    /// Whether the site gave it more CPUs than it asked for.
    pub fn has_added_cpus(&self) -> bool {
        let is_counted = |it: &Request| !it.is_exclusive && !self.has_implied_cpus;
        self.request.as_ref().is_some_and(is_counted) && self.allocated_cpus > self.asked_cpus()
    }

    pub fn has_whole_nodes(&self) -> bool {
        self.request.as_ref().is_some_and(|it| it.is_exclusive)
            || self.site.partition.is_some_and(|it| it.gives_whole_nodes)
    }

    pub fn is_exclusive_and_half_idle(&self, wanted_cpus: u32) -> bool {
        self.request.as_ref().is_some_and(|it| it.is_exclusive)
            && wanted_cpus <= self.allocated_cpus / 2
    }

    pub fn has_any(&self, options: &[&str]) -> bool {
        self.request.as_ref().is_some_and(|it| it.has_any(options))
    }

    /// The job's CPUs on the node that `records` are from. Only the script's node has told them.
    pub fn cpus_on(&self, records: &[&Record]) -> u32 {
        let of_steps = records.iter().filter_map(|it| it.cpus).max().unwrap_or(1);
        let even_share = match &self.first_node {
            Some((node, cpus)) if records.iter().any(|it| it.node == *node) => *cpus,
            Some((_, cpus)) => self.allocated_cpus.saturating_sub(*cpus) / (self.nodes - 1).max(1),
            None => self.allocated_cpus / self.nodes,
        };
        even_share.max(of_steps).max(1)
    }

    /// How many of the job's tasks have their place on the node that `records` are from.
    pub fn tasks_on(&self, records: &[&Record]) -> u32 {
        let share = u64::from(self.cpus_on(records)) * u64::from(self.tasks);
        let by_cpus = share / u64::from(self.allocated_cpus);
        let launched = records.iter().filter(|it| is_launched(it));
        let by_steps = launched.map(|it| it.tasks.len() as u64).max().unwrap_or(0);
        by_cpus.max(by_steps).clamp(1, self.tasks.into()) as u32
    }
}

/// That of the step that stands for the job.
fn site(report: &Report) -> Site {
    let sites = || report.records().filter_map(|it| it.site.as_ref());
    let fullest = sites().find(|it| it.partition.is_some()).or(sites().next());
    fullest.cloned().unwrap_or_default()
}
