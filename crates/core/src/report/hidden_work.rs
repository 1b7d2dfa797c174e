//! Signs that a job did work which its records do not show.

use super::step::Step;
use crate::record::{Command, JOB_LONG_STEPS, Origin, Request};

/// Work that these start on another node is in no step, unless the site adopts it.
const REMOTE_SHELLS: [&str; 3] = ["ssh", "rsh", "pdsh"];

pub struct HiddenWork {
    /// Some step, or some node of one, has no record.
    pub lacks_records: bool,
    pub is_possible: bool,
}

impl HiddenWork {
    pub fn of<'a>(steps: &[Step], commands: impl Iterator<Item = &'a Command>) -> Self {
        let (mut srun_processes, mut has_remote_shell) = (0_u64, false);
        for command in commands.filter(|it| it.count > 0) {
            has_remote_shell |= REMOTE_SHELLS.contains(&command.name.as_str());
            if command.name == "srun" {
                srun_processes = srun_processes.saturating_add(command.count);
            }
        }
        let records = || steps.iter().flat_map(|it| &it.nodes);
        let request = records().find_map(|it| it.request.as_ref());
        // Each srun is two processes. A heterogeneous job's may have started steps in another component.
        let is_component = request.is_some_and(|it| it.has_any(&[Request::HETEROGENEOUS]));
        let launched = steps
            .iter()
            .filter(|it| !JOB_LONG_STEPS.contains(&it.step.as_str()));
        let is_plugins = records().all(|it| it.origin == Origin::Plugin);
        let lacks_records =
            srun_processes > 2 * launched.count() as u64 && is_plugins && !is_component
                || (steps.iter()).any(|it| it.nodes_heard() < it.node_count as usize);
        Self {
            lacks_records,
            is_possible: lacks_records
                || request.is_none()
                || records().any(|it| it.origin == Origin::Run)
                || has_remote_shell,
        }
    }
}
