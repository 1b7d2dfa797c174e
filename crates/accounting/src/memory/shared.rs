//! Shared memory where no cgroup counts it: the last scan, carried forward until the next one.

mod attribution;
mod credit;
mod object;
mod sockets;

use steptally_core::bounds::Bounds;
use steptally_core::units::{MIB, SECOND_NS};

pub use self::attribution::{Activity, Attribution, MOST_CLAIMS};
pub use self::credit::Credit;
use self::credit::CreditMeter;
pub use self::object::{Claim, Hold, Origin, Reach, Rival, Sighting};
use self::sockets::SocketWatch;
use super::step_delta::StepDelta;
use crate::observation::{Sample, SharedMemory};
use crate::usage::Usage;

/// Movement below this is not worth a scan.
const NOISE_BYTES: u64 = MIB;
/// By then, the other steps have usually scanned and claimed what is theirs.
const SETTLING_NS: u64 = SECOND_NS / 2;

/// How the node's shared memory has moved since some moment.
#[derive(Debug, Clone, Copy, Default)]
struct Drift {
    rise: u64,
    fall: u64,
    /// The part of the rise that the step's faults and writes can have made.
    likely_rise: u64,
    /// At most the step's own rise. A neighbour that frees memory can hide that from the node's.
    possible_rise: u64,
}

#[derive(Debug, Clone, Default)]
pub struct ScannedShared {
    pub scanned: SharedMemory,
    /// Since the last finished scan was asked for.
    drift: Drift,
    /// Since the scan under way was asked for.
    drift_of_next: Drift,
    /// Mappings that came or went since a scan was last asked for.
    remapped_bytes: u64,
    /// What the node's shared memory has gained since the step began.
    node_gain_bytes: u64,
    credit: CreditMeter,
    sockets: SocketWatch,
    /// The times of the latest sample, and of the latest before a scan was asked for.
    sampled_ns: u64,
    ordered_ns: u64,
}

impl ScannedShared {
    /// Notes an interval, in which `rise` of the node's gain can have been the step's.
    pub fn drift(&mut self, rise: u64, delta: &StepDelta) {
        let fall = delta.node.shmem_fall;
        for drift in [&mut self.drift, &mut self.drift_of_next] {
            drift.rise += rise;
            drift.fall += fall;
        }
        self.remapped_bytes += delta.remapped;
        self.node_gain_bytes = (self.node_gain_bytes + rise).saturating_sub(fall);
    }

    /// `usage` is the step's total so far.
    pub fn note_activity(&mut self, sample: &Sample, usage: Usage, rise: u64, delta: &StepDelta) {
        let credit = self.credit.note(sample, usage, rise, delta);
        let likely = (credit.faulted_bytes).max(credit.written_bytes + credit.late_written_bytes);
        let possible = rise.min(credit.unheld_bytes()).max(likely);
        let mapped = delta.sum.shared_rise.max(credit.touched_bytes);
        for drift in [&mut self.drift, &mut self.drift_of_next] {
            drift.likely_rise += likely;
            drift.possible_rise += possible.max(mapped);
        }
        self.sampled_ns = sample.at_ns;
        // A cgroup's kernel memory has the socket buffers in it.
        if let Some(node) = sample.node.filter(|_| sample.cgroup.is_none()) {
            self.sockets.note(sample.at_ns, usage.system_ns, node);
        }
    }

    pub fn wants_scan(&self) -> bool {
        let drift = self.drift_of_next;
        let (rise, fall) = (
            drift.rise.max(drift.likely_rise),
            drift.fall.min(self.scanned.bytes.max),
        );
        rise + fall + self.remapped_bytes > NOISE_BYTES
            || self.scanned.is_unsettled && self.sampled_ns >= self.ordered_ns + SETTLING_NS
            || self.sockets.is_due()
    }

    /// What a scan that is asked for now goes by.
    pub fn activity(&self) -> Activity {
        Activity {
            at_ns: self.sampled_ns,
            credit: self.credit.total,
            node_gain_bytes: self.node_gain_bytes,
            wants_sockets: self.sockets.is_due(),
        }
    }

    pub fn begin_scan(&mut self) {
        self.drift_of_next = Drift::default();
        self.remapped_bytes = 0;
        self.ordered_ns = self.sampled_ns;
        self.sockets.begin_scan();
    }

    pub fn take_scan(&mut self, scanned: SharedMemory) {
        self.scanned = scanned;
        self.drift = self.drift_of_next;
        if let Some(found) = scanned.sockets {
            self.sockets.take_scan(found.count, found.buffer_bytes);
        }
    }

    /// The kernel memory in the step's sockets, when that was last measured.
    pub fn socket_bytes(&self) -> u64 {
        self.sockets.bytes
    }

    /// What the node has lost since the last finished scan was ordered.
    pub fn fall_bytes(&self) -> u64 {
        self.drift.fall
    }

    /// The best figure and the upper bound, where one process maps at most `largest_mapped_bytes`.
    pub fn estimate(&self, largest_mapped_bytes: u64) -> (u64, u64) {
        let Bounds { best, max, .. } = self.scanned.bytes;
        // Mapped pages are the step's own only as far as it can have made any.
        let mapped = largest_mapped_bytes.saturating_sub(self.scanned.foreign_bytes);
        let gained = mapped.min(best + self.drift.likely_rise);
        (
            best.saturating_sub(self.drift.fall).max(gained),
            (max + self.drift.possible_rise).max(mapped),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::lower::LowerBound;

    fn bounds(shared: &ScannedShared, largest_mapped_bytes: u64) -> Bounds {
        let lower = LowerBound::from_proc(
            Default::default(),
            shared.scanned,
            [shared.fall_bytes(), largest_mapped_bytes],
        );
        let (best, max) = shared.estimate(largest_mapped_bytes);
        Bounds::new(lower.bytes(), best, max)
    }

    fn after_scan(bytes: Bounds) -> ScannedShared {
        let mut shared = ScannedShared::default();
        shared.begin_scan();
        shared.take_scan(SharedMemory {
            bytes,
            ..SharedMemory::default()
        });
        shared
    }

    fn note_rise(shared: &mut ScannedShared, rise: u64, delta: &StepDelta) {
        shared.drift(rise, delta);
        shared.note_activity(&Sample::default(), Usage::default(), rise, delta);
    }

    #[test]
    fn a_rise_that_the_step_cannot_have_made_moves_no_figure() {
        let mut shared = after_scan(Bounds::exact(10 * MIB));
        let mut delta = StepDelta::default();
        delta.ran = true;
        note_rise(&mut shared, 100 * MIB, &delta);
        assert_eq!(bounds(&shared, 0), Bounds::exact(10 * MIB));
        assert_eq!(bounds(&shared, 70 * MIB).best, 10 * MIB);
    }

    /// `munmap` takes a mapping off the list before the process's counter falls.
    #[test]
    fn a_file_that_is_being_unmapped_stays_out_of_the_lower_bound() {
        let shared = after_scan(Bounds::new(0, 200 * MIB, 200 * MIB));
        assert_eq!(
            bounds(&shared, 70 * MIB),
            Bounds::new(0, 200 * MIB, 200 * MIB)
        );
    }

    /// Otherwise each such fall would restart the grace time.
    #[test]
    fn a_neighbours_fall_does_not_lower_what_is_scanned_and_still_mapped() {
        let mut shared = after_scan(Bounds::exact(100 * MIB));
        let mut delta = StepDelta::default();
        delta.node.shmem_fall = 60 * MIB;
        shared.drift(0, &delta);
        assert_eq!(bounds(&shared, 100 * MIB).min, 100 * MIB);
        assert_eq!(bounds(&shared, 0).min, 40 * MIB);
    }

    #[test]
    fn mapped_pages_beyond_the_scan_stay_out_of_the_lower_bound() {
        let mut shared = after_scan(Bounds::exact(10 * MIB));
        let mut delta = StepDelta::default();
        (delta.ran, delta.sum.shared_touched) = (true, 100 * MIB);
        note_rise(&mut shared, 100 * MIB, &delta);
        assert_eq!(
            bounds(&shared, 70 * MIB),
            Bounds::new(10 * MIB, 70 * MIB, 110 * MIB)
        );
    }
}
