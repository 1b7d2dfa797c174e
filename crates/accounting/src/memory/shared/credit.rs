//! How much shared memory the step can have made, by each way of making it.

use steptally_core::units::{MIB, MILLISECOND_NS};

use crate::memory::skew::FILL_BYTES_PER_NS;
use crate::memory::step_delta::StepDelta;
use crate::observation::{CLOCK_LAG_NS, Sample};
use crate::usage::Usage;

/// The node's counter is batched for each CPU, so this much may show in it only later.
const BATCHED_BYTES: u64 = 2 * MIB;
/// A process's `wchar` is read only once it has run for a few ms, which can take several samples.
const LAG_NS: u64 = 50 * MILLISECOND_NS;
/// `fallocate` clears no pages, and so is faster than any write.
const ALLOCATED_BYTES_PER_NS: u64 = 8;
/// The system time that a page fault accounts for. A byte read or written accounts for 1 ns.
const FAULT_NS: u64 = 2000;

/// But for `touched_bytes` and `unmatched_bytes`, each amount counts only as far as the node's
/// shared memory rose at about the same time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Credit {
    /// Growth of mapped shared memory, at about one fault a page.
    pub touched_bytes: u64,
    /// That, and faults whose pages no sample saw.
    pub faulted_bytes: u64,
    /// `wchar`, which does not tell where the bytes went.
    pub written_bytes: u64,
    /// `wchar` that came after a long rise, as it does at the end of one large write.
    pub late_written_bytes: u64,
    /// What `fallocate` can do in the system time that nothing else accounts for.
    pub allocated_bytes: u64,
    /// Writes and faults with no rise. They can have replaced what was freed meanwhile.
    pub unmatched_bytes: u64,
}

impl Credit {
    pub(super) fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            touched_bytes: combine(self.touched_bytes, other.touched_bytes),
            faulted_bytes: combine(self.faulted_bytes, other.faulted_bytes),
            written_bytes: combine(self.written_bytes, other.written_bytes),
            late_written_bytes: combine(self.late_written_bytes, other.late_written_bytes),
            allocated_bytes: combine(self.allocated_bytes, other.allocated_bytes),
            unmatched_bytes: combine(self.unmatched_bytes, other.unmatched_bytes),
        }
    }

    /// The most that can have gone into files that the step was not seen to hold.
    pub fn unheld_bytes(self) -> u64 {
        self.faulted_bytes + self.written_bytes + self.allocated_bytes
    }
}

/// Pairs one kind of activity with the node's rise. Either can show a sample before the other.
#[derive(Debug, Clone, Copy, Default)]
struct Pairing {
    early_rise_bytes: u64,
    early_activity_bytes: u64,
    rose_ns: u64,
}

impl Pairing {
    fn pair(&mut self, activity_bytes: u64, rise_bytes: u64, sample: &Sample) -> u64 {
        let activity = activity_bytes + self.early_activity_bytes;
        let rise = rise_bytes + self.early_rise_bytes;
        let paired = activity.min(rise);
        self.early_activity_bytes = (activity - paired).min(activity_bytes).min(BATCHED_BYTES);
        if rise_bytes > 0 {
            self.rose_ns = sample.at_ns;
        }
        self.early_rise_bytes = match sample.at_ns < self.rose_ns + LAG_NS {
            true => (rise - paired).min((sample.duration_ns + CLOCK_LAG_NS) * FILL_BYTES_PER_NS),
            false => 0,
        };
        paired
    }
}

#[derive(Debug, Clone, Default)]
pub struct CreditMeter {
    /// Since the step began.
    pub total: Credit,
    usage: Usage,
    faults: Pairing,
    writes: Pairing,
    /// What the node has gained without a pause, beyond the step's writes.
    unwritten_rise_bytes: u64,
}

impl CreditMeter {
    /// Returns the interval's credit. `usage` is the step's total so far.
    pub fn note(&mut self, sample: &Sample, usage: Usage, rise: u64, delta: &StepDelta) -> Credit {
        let used = usage.minus(std::mem::replace(&mut self.usage, usage));
        if !delta.ran && used.write_bytes == 0 {
            return Credit::default();
        }
        let unseen = delta.sum.unsampled + delta.node.most_faulted(delta.unseen_faults);
        let faulted = delta.sum.shared_touched + unseen;
        let faulted_bytes = self.faults.pair(faulted, rise, sample);
        let written_bytes = self.writes.pair(used.write_bytes, rise, sample);

        let unwritten = (self.unwritten_rise_bytes + rise).saturating_sub(written_bytes);
        let late_written_bytes = unwritten.min(used.write_bytes.saturating_sub(written_bytes));
        self.unwritten_rise_bytes = match sample.at_ns < self.writes.rose_ns + LAG_NS {
            true => unwritten - late_written_bytes,
            false => 0,
        };

        let explained_ns = (used.read_bytes.saturating_add(used.write_bytes))
            .saturating_add(used.faults.saturating_mul(FAULT_NS));
        let spare_ns = used.system_ns.saturating_sub(explained_ns);
        let credit = Credit {
            touched_bytes: delta.sum.shared_touched,
            faulted_bytes,
            written_bytes,
            late_written_bytes,
            allocated_bytes: rise.min(spare_ns.saturating_mul(ALLOCATED_BYTES_PER_NS)),
            unmatched_bytes: (faulted.saturating_sub(faulted_bytes))
                .saturating_add(used.write_bytes.saturating_sub(written_bytes)),
        };
        self.total = self.total.zip(credit, u64::saturating_add);
        credit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each interval is the MiB that the step wrote, its ms of system time, and the node's rise.
    fn credit_after(intervals: &[[u64; 3]]) -> Credit {
        credit_at_pace(1000, intervals)
    }

    fn credit_at_pace(gap_ms: u64, intervals: &[[u64; 3]]) -> Credit {
        let mut sample = Sample::default();
        let (mut meter, mut usage) = (CreditMeter::default(), Usage::default());
        let mut delta = StepDelta::default();
        delta.ran = true;
        for [written, system_ms, rise] in intervals {
            usage.write_bytes += written * MIB;
            usage.system_ns += system_ms * MILLISECOND_NS;
            sample.at_ns += gap_ms * MILLISECOND_NS;
            meter.note(&sample, usage, rise * MIB, &delta);
        }
        meter.total
    }

    #[test]
    fn writes_count_as_far_as_the_node_gains_at_about_the_same_time() {
        let unheld = |intervals: &[[u64; 3]]| credit_after(intervals).unheld_bytes() / MIB;
        assert_eq!(unheld(&[[1000, 0, 100]]), 100);
        assert_eq!(unheld(&[[90, 0, 100], [10, 0, 0]]), 100);
        assert_eq!(unheld(&[[1000, 0, 0], [0, 0, 0], [0, 0, 100]]), 0);
        assert_eq!(unheld(&[[0, 0, 100], [0, 0, 0], [1000, 0, 0]]), 0);
    }

    #[test]
    fn writes_that_are_read_several_quick_samples_late_still_count() {
        let intervals = [[0, 0, 4], [0, 0, 4], [0, 0, 0], [8, 0, 0]];
        assert_eq!(credit_at_pace(2, &intervals).written_bytes, 8 * MIB);
    }

    #[test]
    fn one_long_write_counts_when_it_ends() {
        let credit = credit_after(&[[0, 0, 500], [0, 0, 500], [1000, 0, 0]]);
        assert_eq!(credit.written_bytes + credit.late_written_bytes, 1000 * MIB);
    }

    #[test]
    fn system_time_stands_for_fallocate_unless_writes_account_for_it() {
        assert_eq!(credit_after(&[[0, 50, 200]]).allocated_bytes, 200 * MIB);
        assert_eq!(credit_after(&[[100, 50, 200]]).allocated_bytes, 0);
    }
}
