//! The advice as data, which `steptally advise --json` prints.

use serde::Serialize;

use crate::finding::Finding;
use crate::profile::Layout;
use crate::record::Margins;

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
    /// A smaller figure to try, which leaves out file pages that may be read only once.
    pub lean_mem_bytes: Option<u64>,
    /// The most that a run was seen to need on one node, with kernel memory and file pages.
    pub need_bytes: u64,
    /// A run was cut short, so it may need more.
    pub is_at_least: bool,
    pub cpus_per_task: u32,
    /// For `--time`; null if no run went on to its end or its time limit.
    pub time_seconds: Option<u64>,
    pub reasons: Vec<String>,
    pub warnings: Vec<String>,
    pub findings: Vec<Finding>,
    /// What to send to the admin, where the site's way of counting inflates `mem_bytes`.
    pub admin_line: Option<String>,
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
}

impl Settings {
    /// An srun that the script does not show may have been given another figure than the job's.
    pub(super) fn is_fixed(&self, srun_option: &str, layout: &Layout) -> bool {
        layout.unequal_srun_options.contains(srun_option)
            || !self.following_options.iter().any(|it| it == srun_option)
    }
}
