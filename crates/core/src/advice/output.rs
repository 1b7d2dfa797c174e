//! The advice as data, which `steptally advise --json` prints.

use serde::Serialize;

use crate::finding::Finding;
use crate::profile::Layout;
use crate::record::{Margins, MemoryRequest};

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Advice {
    pub format: u32,
    /// How many runs it rests on.
    pub runs: usize,
    /// The sbatch options to set. They belong together, and all others stay as they are.
    pub options: Vec<String>,
    /// The names of the options to drop, such as `--ntasks-per-node`.
    pub remove: Vec<String>,
    /// Those of `options` that gain enough for a job's summary to name them.
    pub worthwhile_options: Vec<String>,
    /// What the job would then have on its fullest node, however it asks for it.
    pub mem_bytes: u64,
    /// The same for the first attempt and for each retry. It is empty if no run has finished.
    pub mem_attempts_bytes: Vec<u64>,
    /// For a rule, or with retries: what each attempt asks for.
    pub attempts: Vec<Attempt>,
    /// With retries: the share of the runs that are expected to need one.
    pub retry_share: Option<f64>,
    /// A smaller figure to try, which leaves out file pages that may be read only once.
    pub lean_mem_bytes: Option<u64>,
    /// The most that a run was seen to need on one node, with kernel memory and file pages.
    pub need_bytes: u64,
    /// A run was cut short, so it may need more.
    pub is_at_least: bool,
    /// The shape that the job would then have.
    pub nodes: u32,
    pub tasks: u32,
    pub cpus_per_task: u32,
    /// The GPUs that it would have on its fullest node. Absent if it had none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus_per_node: Option<u32>,
    /// For a rule: `--cpus-per-task` is what gives it its CPUs, and not some other option.
    #[serde(skip)]
    pub has_cpus_per_task: bool,
    /// For `--time`; null if no run went on to its end or its time limit.
    pub time_seconds: Option<u64>,
    pub reasons: Vec<String>,
    pub warnings: Vec<String>,
    pub findings: Vec<Finding>,
    /// What to send to the admin, where the site's way of counting inflates `mem_bytes`.
    pub admin_line: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Attempt {
    pub memory: MemoryRequest,
    /// Null if the job's limit stays.
    pub time_seconds: Option<u64>,
}

impl Attempt {
    pub fn options(self) -> Vec<String> {
        let time = self.time_seconds.map(time_option);
        [self.memory.option()].into_iter().chain(time).collect()
    }
}

/// What the caller knows or wants beyond the records.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Settings {
    /// One that is absent is the site's.
    pub margins: Margins,
    /// The names of srun options that the script fills from the job's own request, as in
    /// `srun -c $SLURM_CPUS_PER_TASK`. Any other option on an srun is taken to be fixed.
    pub following_options: Vec<String>,
    /// The script hands its number of CPUs or tasks to a program, which may size a pool by it.
    pub script_counts_cpus: bool,
    /// The runs are those of one rule of a workflow, each with an input of its own.
    pub is_for_rule: bool,
    /// How often a run that is killed gets another attempt.
    pub retries: u32,
    /// The largest share of the runs that may need a retry.
    pub max_retry_share: Option<f64>,
    /// With fewer finished runs than this, a rule gets no advice.
    pub min_runs: usize,
}

impl Settings {
    /// Whether the next run may do other work than any before it.
    pub(super) fn has_varied_work(&self) -> bool {
        self.is_for_rule || self.retries > 0
    }

    /// An srun that the script does not show may have been given another figure than the job's.
    pub(super) fn is_fixed(&self, srun_option: &str, layout: &Layout) -> bool {
        layout.unequal_srun_options.contains(srun_option)
            || !self.following_options.iter().any(|it| it == srun_option)
    }
}

pub(super) fn time_option(seconds: u64) -> String {
    let clock = format!("{:02}:{:02}:00", seconds / 3600 % 24, seconds / 60 % 60);
    match seconds / 86400 {
        0 => format!("--time={clock}"),
        days => format!("--time={days}-{clock}"),
    }
}
