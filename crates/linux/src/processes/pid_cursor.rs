//! Which pids may be new processes: those that the node has handed out since the last sample.
//!
//! The cost follows the node's forks, at under a microsecond each, and not its processes.

use std::fs::File;
use std::path::PathBuf;

use steptally_core::units::SECOND_NS;

use crate::cgroup::processes_under;
use crate::procfs::{Reader, node, number_in, numbered_entries};
use crate::query;
use crate::root::Root;

/// No node can start this many processes in a second.
const FORKS_PER_SECOND: u64 = 200_000;
/// Beyond this many new pids, listing the processes is cheaper than trying each.
const WIDEST_RANGE: u32 = 8192;
/// A full listing this often finds a fork that stalled between getting its pid and showing up.
const LISTING_GAP_NS: u64 = 60 * SECOND_NS;

#[derive(Debug, Default)]
pub struct Candidates {
    /// Processes that may be the step's, in the order of their births as far as it is known.
    pub pids: Vec<u32>,
    /// Whether `pids` come from a full listing, and so deserve the full test.
    pub is_listing: bool,
    /// Any pid may have been handed out anew.
    pub is_lost: bool,
    /// Processes that are in the step's cgroup.
    pub in_cgroup: Vec<u32>,
}

/// Follows the node's last pid, and falls back on a full listing where that is not enough.
#[derive(Debug)]
pub struct PidCursor {
    root: Root,
    loadavg: Option<File>,
    pid_max: u32,
    last_pid: Option<u32>,
    threads: Option<u32>,
    /// Pids that were no process yet, or could not be judged. They are tried once more.
    to_retry: Vec<u32>,
    /// The node's fork count, and when it was read.
    forks: (Option<u64>, u64),
    listed_ns: u64,
    forked_since_listing: bool,
    has_told_of_overflow: bool,
    /// The cgroup that holds the step's processes, which is then listed in place of /proc.
    pub cgroup: Option<PathBuf>,
    /// Whether processes can enter the cgroup without a fork.
    pub adopts: bool,
    cgroup_gap_ns: u64,
}

impl PidCursor {
    pub fn new(root: &Root, now_ns: u64, cgroup_gap_ns: u64) -> Self {
        Self {
            loadavg: File::open(root.proc("loadavg")).ok(),
            root: root.clone(),
            pid_max: number_in(root.proc("sys/kernel/pid_max")).map_or(1 << 22, |it| it as u32),
            last_pid: None,
            threads: None,
            to_retry: Vec::new(),
            forks: (node::forks(root), now_ns),
            listed_ns: now_ns,
            forked_since_listing: false,
            has_told_of_overflow: false,
            cgroup: None,
            adopts: false,
            cgroup_gap_ns,
        }
    }

    pub fn root(&self) -> &Root {
        &self.root
    }

    /// Has the next advance begin with the pid after this one.
    pub fn start_after(&mut self, pid: u32) {
        self.last_pid = Some(pid);
    }

    pub fn advance(&mut self, now_ns: u64, list_anyway: bool, reader: &mut Reader) -> Candidates {
        let loadavg = (self.loadavg.as_ref()).and_then(|it| reader.reread_lines(it).ok());
        let newest = loadavg.and_then(node::last_pid);
        self.threads = loadavg.and_then(node::thread_count);
        let range = std::mem::replace(&mut self.last_pid, newest).zip(newest);
        let width = range.map_or(u32::MAX, |(from, to)| {
            // `from` is above `pid_max` if an admin has raised that since we read it.
            (to + self.pid_max)
                .checked_sub(from)
                .map_or(u32::MAX, |it| it % self.pid_max)
        });
        let is_lost = width > WIDEST_RANGE || (width > 0 && self.may_have_wrapped(now_ns));
        self.forked_since_listing |= width > 0;
        let has_overflowed = range.is_some() && width > WIDEST_RANGE;
        if has_overflowed && !std::mem::replace(&mut self.has_told_of_overflow, true) {
            log::info!(
                "the node started {width} processes between two samples; a full listing finds \
                 the step's, and those that have ended count by their CPU time and faults"
            );
        }

        let mut candidates = Candidates {
            is_lost,
            ..Candidates::default()
        };
        let is_process = |pid: &u32| query::process_cpu_ns(&self.root, *pid).is_some();
        self.to_retry.sort_unstable();
        self.to_retry.dedup();
        candidates
            .pids
            .extend(self.to_retry.drain(..).filter(is_process));
        if let Some((from, _)) = range.filter(|_| !is_lost) {
            for pid in (1..=width)
                .map(|step| (from + step) % self.pid_max)
                .filter(|pid| *pid > 0)
            {
                let list = if is_process(&pid) {
                    &mut candidates.pids
                } else {
                    &mut self.to_retry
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
                    candidates.pids = numbered_entries(self.root.proc("")).collect();
                    candidates.is_listing = true;
                }
            }
            if candidates.pids.is_empty() && candidates.in_cgroup.is_empty() && is_lost {
                self.lose_track();
            }
        }
        candidates
    }

    /// The node's last pid and its number of threads, at the last advance. Any birth or death moves one.
    pub fn census(&self) -> Option<[u32; 2]> {
        self.last_pid.zip(self.threads).map(Into::into)
    }

    /// Has the next advance list all processes.
    pub fn lose_track(&mut self) {
        self.last_pid = None;
    }

    /// Has the next advance try a pid again.
    pub fn retry(&mut self, pid: u32) {
        self.to_retry.push(pid);
    }

    /// Whether pids may have gone all the way round. The count is dear on a large node, so it is
    /// read only when enough time has passed for that.
    fn may_have_wrapped(&mut self, now_ns: u64) -> bool {
        let half_lap = u64::from(self.pid_max) / 2;
        let (before, read_ns) = self.forks;
        if now_ns - read_ns < half_lap * SECOND_NS / FORKS_PER_SECOND {
            return false;
        }
        let forks = node::forks(&self.root);
        self.forks = (forks, now_ns);
        forks
            .zip(before)
            .is_none_or(|(forks, before)| forks.saturating_sub(before) >= half_lap / 4)
    }
}
