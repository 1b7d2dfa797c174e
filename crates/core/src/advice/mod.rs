//! What to ask Slurm for next time, from one run or many.

mod cpu_need;
mod cpus;
mod memory;
mod memory_need;
mod output;
mod run;
mod time;

pub use self::output::Advice;
pub use self::run::Run;
use crate::record::FORMAT;
pub use crate::request::{need_on_node, with_margin};
use crate::units::request;

impl Advice {
    /// The advice that these runs give, or `None` if there are none.
    pub fn of(runs: &[Run]) -> Option<Self> {
        let mut advice = Self {
            format: FORMAT,
            runs: runs.len(),
            ..Self::default()
        };
        memory::advise(runs, &mut advice)?;
        cpus::advise(runs, &mut advice)?;
        time::advise(runs, &mut advice);
        Some(advice)
    }

    /// The options as sbatch and srun take them: memory, CPUs and, if it is known, time.
    pub fn options(&self) -> Vec<String> {
        let mut options = vec![
            format!("--mem={}", request(self.mem_bytes)),
            format!("--cpus-per-task={}", self.cpus_per_task),
        ];
        options.extend(self.time_seconds.map(time::option));
        options
    }
}
