//! Which pids are worth a look: those that the node has handed out since the last one.
//!
//! The cost follows the node's forks, at under a microsecond each, and not its processes.

use std::fs::File;
use std::path::PathBuf;

use steptally_core::units::SECOND_NS;

use crate::cgroup::processes_under;
use crate::procfs::{Reader, node, number_in, numbered_entries};
use crate::sys;

/// More than any node can start.
const FORKS_PER_SECOND: u64 = 200_000;
/// Beyond this many new pids, listing the processes is cheaper than trying each.
const WIDEST_WINDOW: u32 = 8192;
/// A net under the window, for a fork that stalls between getting its pid and showing up.
const LISTING_GAP_NS: u64 = 60 * SECOND_NS;

#[derive(Debug, Default)]
pub struct Candidates {
    /// Processes that may be the step's, in the order of their births as far as it is known.
    pub pids: Vec<u32>,
    /// Whether they come from a full listing, and so deserve the full test.
    pub is_listing: bool,
    /// Processes that are in the step's cgroup.
    pub in_cgroup: Vec<u32>,
}

#[derive(Debug)]
pub struct Window {
    loadavg: Option<File>,
    pid_max: u32,
    last_pid: Option<u32>,
    /// Pids of the last window that were no process yet. They get one more look.
    unborn: Vec<u32>,
    /// The node's fork count, and when it was read.
    forks: (u64, u64),
    listed_ns: u64,
    forked_since_listing: bool,
    has_told_of_overflow: bool,
    pub cgroup: Option<PathBuf>,
    /// Whether processes can enter the cgroup without a fork.
    pub adopts: bool,
    cgroup_gap_ns: u64,
}

impl Window {
    pub fn new(now_ns: u64, cgroup_gap_ns: u64) -> Self {
        Self {
            loadavg: File::open("/proc/loadavg").ok(),
            pid_max: number_in("/proc/sys/kernel/pid_max").map_or(1 << 22, |it| it as u32),
            last_pid: None,
            unborn: Vec::new(),
            forks: (node::forks().unwrap_or(0), now_ns),
            listed_ns: now_ns,
            forked_since_listing: false,
            has_told_of_overflow: false,
            cgroup: None,
            adopts: false,
            cgroup_gap_ns,
        }
    }

    pub fn open_after(&mut self, pid: u32) {
        self.last_pid = Some(pid);
    }

    pub fn advance(&mut self, now_ns: u64, list_anyway: bool, reader: &mut Reader) -> Candidates {
        let newest =
            (self.loadavg.as_ref()).and_then(|it| node::last_pid(reader.reread_lines(it).ok()?));
        let window = std::mem::replace(&mut self.last_pid, newest).zip(newest);
        let width = window.map_or(u32::MAX, |(from, to)| {
            (to + self.pid_max - from) % self.pid_max
        });
        let is_lost = width > WIDEST_WINDOW || (width > 0 && self.may_have_lapped(now_ns));
        self.forked_since_listing |= width > 0;
        let has_overflowed = window.is_some() && width > WIDEST_WINDOW;
        if has_overflowed && !std::mem::replace(&mut self.has_told_of_overflow, true) {
            log::info!(
                "the node started {width} processes between two samples; a full listing finds \
                 the step's, and those that have ended count by their CPU time and faults"
            );
        }

        let mut candidates = Candidates::default();
        let is_process = |pid: &u32| sys::process_cpu_ns(*pid).is_some();
        self.unborn.sort_unstable();
        self.unborn.dedup();
        candidates
            .pids
            .extend(self.unborn.drain(..).filter(is_process));
        if let Some((from, _)) = window.filter(|_| !is_lost) {
            for pid in (1..=width)
                .map(|step| (from + step) % self.pid_max)
                .filter(|pid| *pid > 0)
            {
                let list = if is_process(&pid) {
                    &mut candidates.pids
                } else {
                    &mut self.unborn
                };
                list.push(pid);
            }
        }

        let gap_ns = if self.cgroup.is_some() {
            self.cgroup_gap_ns
        } else {
            LISTING_GAP_NS
        };
        let may_have_news = self.forked_since_listing || self.adopts;
        if is_lost || may_have_news && (list_anyway || now_ns >= self.listed_ns + gap_ns) {
            (self.listed_ns, self.forked_since_listing) = (now_ns, false);
            match &self.cgroup {
                Some(top) => candidates.in_cgroup = processes_under(top),
                None => {
                    candidates.pids = numbered_entries("/proc").collect();
                    candidates.is_listing = true;
                }
            }
            if candidates.pids.is_empty() && candidates.in_cgroup.is_empty() && is_lost {
                self.lose_track();
            }
        }
        candidates
    }

    /// Has the next look list all processes.
    pub fn lose_track(&mut self) {
        self.last_pid = None;
    }

    /// Has a pid looked at again in the next window.
    pub fn retry(&mut self, pid: u32) {
        self.unborn.push(pid);
    }

    /// Whether pids may have gone all the way round. The count is dear on a large node, so it is
    /// read only when enough time has passed for that.
    fn may_have_lapped(&mut self, now_ns: u64) -> bool {
        let half_lap = u64::from(self.pid_max) / 2;
        let (before, read_ns) = self.forks;
        if now_ns - read_ns < half_lap * SECOND_NS / FORKS_PER_SECOND {
            return false;
        }
        let forks = node::forks();
        self.forks = (forks.unwrap_or(0), now_ns);
        forks.is_none_or(|forks| forks.saturating_sub(before) >= half_lap / 4)
    }
}
