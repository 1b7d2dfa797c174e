//! What the engine does between samples for the sake of a limit: checks, and counts of pages.

use std::time::Duration;

use steptally_accounting::action::Action;
use steptally_accounting::input::{CountResult, Input};
use steptally_accounting::limit_check::LimitCheck;
use steptally_accounting::observation::{CgroupMemory, ProcessId};
use steptally_linux::clock::{monotonic_ns, thread_cpu_ns};
use steptally_linux::hold::Hold;
use steptally_linux::procfs::process::resident_anon_bytes;

use super::state::Engine;
use crate::counts::OpenCount;

/// The longest that processes are stopped for a count, which then goes on without.
const LONGEST_HOLD: Duration = Duration::from_secs(1);

impl Engine {
    pub fn check_limit(&mut self) {
        self.check(false);
    }

    /// The cgroup's usage has left the alarm's band.
    pub fn heed_usage_alarm(&mut self) {
        self.carry_out(Action::SetAlarm(None));
        self.check(true);
    }

    fn check(&mut self, is_alarm: bool) {
        self.check_ns = u64::MAX;
        if self.poll_off_switch() {
            return;
        }
        let began_ns = monotonic_ns();
        let processes = self.tracker.lock().checked_processes();
        let cgroup = self.read_cgroup();
        let reader = &mut self.collector.processes.reader;
        let cpu_ns = self.collector.cgroups.cpu_ns(reader);
        let anon_of = |id: ProcessId| {
            let statm = reader.read_process(id.pid, "statm").unwrap_or_default();
            (id, resident_anon_bytes(statm).unwrap_or(0))
        };
        let anon_bytes = processes.into_iter().map(anon_of).collect();
        self.step(Input::LimitCheck(LimitCheck {
            began_ns,
            at_ns: monotonic_ns(),
            cgroup,
            anon_bytes,
            cpu_ns,
            is_alarm,
        }));
        if cpu_ns.is_some() && self.tracker.lock().is_look_overdue(began_ns) {
            self.checkpoint_if_due(began_ns);
        }
        // Checks are taken regardless of the budget, and must not make a sample seem costly.
        self.spent_ns = thread_cpu_ns();
    }

    /// Takes in the result of the count under way, if it has ended or is stuck.
    pub fn collect_count(&mut self) {
        if let Some(outcome) = self.counts.collect(Duration::ZERO) {
            self.take_count(outcome);
        }
    }

    /// While processes are stopped this thread does nothing but wait, so nothing can make it late.
    pub(super) fn start_count(&mut self, to_hold: &[ProcessId]) {
        let ordered_ns = monotonic_ns();
        let (tracked, reader) = self.collector.processes.tracked_and_reader();
        let owners = tracked.iter().filter(|it| it.space().is_some());
        let processes = owners.map(|it| (it.id, it.live_thread)).collect();
        let pages = self.tracker.lock().setup().pages;
        self.open_count = OpenCount {
            ordered_ns,
            cgroup_before: self.collector.cgroups.read(reader),
            held_ns: 0,
        };
        let hold = Hold::start(to_hold, reader);
        self.counts
            .start(processes, self.scans.own_objects(), pages);
        self.await_count(hold, ordered_ns);
    }

    /// Stops processes for the rest of the count under way.
    pub(super) fn hold_for_count(&mut self, to_hold: &[ProcessId]) {
        let since_ns = monotonic_ns();
        let hold = Hold::start(to_hold, &mut self.collector.processes.reader);
        self.await_count(hold, since_ns);
    }

    fn await_count(&mut self, hold: Hold, since_ns: u64) {
        if !hold.is_empty() {
            let left = LONGEST_HOLD.saturating_sub(Duration::from_nanos(monotonic_ns() - since_ns));
            let outcome = self.counts.collect(left);
            self.open_count.held_ns += monotonic_ns() - since_ns;
            // The hold lasts through `take_count`, so that a kill finds them still stopped.
            outcome.inspect(|it| self.take_count(*it));
        }
    }

    fn take_count(&mut self, (result, stuck_on): (CountResult, Option<u32>)) {
        if let Some(pid) = stuck_on {
            self.fault(format!(
                "reading the pages of process {pid} blocks, so they are no longer counted"
            ));
        }
        self.recording.count_worker_cpu(result.cpu_ns);
        self.poll_off_switch();
        let open = self.open_count;
        let cgroup = open.cgroup_before.zip(self.read_cgroup()).map(Into::into);
        self.step(Input::Counted(CountResult {
            began_ns: open.ordered_ns,
            at_ns: monotonic_ns(),
            cgroup,
            held_ns: open.held_ns,
            ..result
        }));
    }

    fn read_cgroup(&mut self) -> Option<CgroupMemory> {
        self.collector
            .cgroups
            .read(&mut self.collector.processes.reader)
    }
}
