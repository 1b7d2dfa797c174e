//! The step's largest process, which stands for all of them when we check that they are still in a
//! cgroup: systemd moves all of a unit's processes at once, and the largest matters most.

use steptally_accounting::observation::ProcessId;
use steptally_linux::cgroup::{Place, Refusal};
use steptally_linux::processes::TrackedProcess;
use steptally_linux::procfs::Reader;
use steptally_linux::procfs::process::exists;
use steptally_linux::query;
use steptally_linux::root::Root;

#[derive(Default)]
pub struct Largest {
    /// A thread of it, and its id.
    process: Option<(u32, ProcessId)>,
    clock_ns: Option<u64>,
}

impl Largest {
    /// Called in each sample, with the processes as it has read them.
    pub fn choose(&mut self, processes: &[TrackedProcess]) {
        let sized =
            (processes.iter()).filter_map(|it| Some((it, it.space()?.footprint.rss_bytes())));
        let largest = sized.max_by_key(|(_, bytes)| *bytes);
        self.process = largest.map(|(it, _)| (it.live_thread, it.id));
    }

    pub fn is_chosen(&self) -> bool {
        self.process.is_some()
    }

    /// Since the last call. If its cgroup's CPU time has stood still meanwhile, it may be outside.
    pub fn has_run(&mut self, root: &Root) -> bool {
        let clock_ns = (self.process).and_then(|(_, id)| query::process_cpu_ns(root, id.pid));
        std::mem::replace(&mut self.clock_ns, clock_ns) != clock_ns
    }

    pub fn check_is_in(&self, place: &Place, reader: &mut Reader) -> Result<(), Refusal> {
        match self.process {
            // Since the last sample, a stranger may have got its pid.
            Some((thread, id))
                if place.holds(thread, reader) == Some(false) && exists(id, reader) =>
            {
                Err(Refusal::MovedOut(id.pid))
            }
            _ => Ok(()),
        }
    }
}
