//! What all of a step's processes did between two samples, in bytes.

use std::collections::BTreeSet;

use super::process_delta::ProcessDelta;
use super::skew::NodeDelta;

#[derive(Debug, Clone, Default)]
pub struct StepDelta {
    pub node: NodeDelta,
    /// Whether any process ran, arrived or left.
    pub ran: bool,
    /// The sum of each amount over the processes.
    pub sum: ProcessDelta,
    /// The delta of the process with the largest spike.
    pub spiker: ProcessDelta,
    /// Shared memory that processes began or ceased to map, and the part that they ceased to.
    pub remapped: u64,
    pub unmapped: u64,
    /// Whether any did cease to, in this interval or an earlier one.
    pub has_ever_unmapped: bool,
    /// The faults of the processes that were read.
    pub watched_faults: u64,
    /// Faults whose pages no sample saw in an address space.
    pub unseen_faults: u64,
    /// At most what processes touched before an exec, and may have passed on to a child.
    pub before_exec: u64,
    /// The most cache and kernel memory that a reading of the cgroup found between the samples.
    pub cache_bytes: u64,
    /// Processes whose child came and went, or came and called exec.
    pub forkers: BTreeSet<u32>,
    pub has_unknown_forker: bool,
    /// By process: copies whose originals live on, if the process had a child that no sample saw.
    copies: Vec<(u32, u64)>,
}

impl StepDelta {
    pub fn add(&mut self, pid: u32, anon_bytes: u64, delta: ProcessDelta) {
        if delta.copied > 0 {
            self.copies.push((
                pid,
                delta.copied.min(anon_bytes + delta.fall + delta.excursion),
            ));
        }
        self.sum.rise += delta.rise;
        self.sum.fall += delta.fall;
        self.sum.shared_rise += delta.shared_rise;
        self.sum.shared_touched += delta.shared_touched;
        self.sum.unsampled += delta.unsampled;
        self.sum.excursion += delta.excursion;
        if delta.spike_height() > self.spiker.spike_height() {
            self.spiker = delta;
        }
    }

    /// Whether a child that no sample saw in its group may have shared this process's pages.
    pub fn may_have_forked(&self, pid: u32) -> bool {
        self.has_unknown_forker || self.forkers.contains(&pid)
    }

    /// The most that the step can have gained.
    pub fn growth(&self) -> u64 {
        let shared_rise = match self.remapped {
            0 => 0,
            _ => self.node.shmem_rise.max(self.sum.shared_rise),
        };
        self.sum.rise
            + self.sum.unsampled
            + self.node.most_faulted(self.unseen_faults)
            + shared_rise
    }

    /// The most that can have both come and gone.
    pub fn turnover(&self) -> u64 {
        // The node's counter is a balance, so one object's growth can hide behind another's end.
        let hidden_rise = self.sum.shared_rise.min(self.unmapped);
        let kept = self
            .copies
            .iter()
            .filter(|(pid, _)| self.may_have_forked(*pid));
        let kept: u64 = kept.map(|(_, bytes)| bytes).sum();
        hidden_rise + self.sum.excursion + self.node.most_faulted(self.unseen_faults) + kept
    }
}
