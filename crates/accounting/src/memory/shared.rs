//! Shared memory where no cgroup counts it: the last scan, carried forward until the next one.

use steptally_core::bounds::Bounds;
use steptally_core::units::MIB;

use super::step_delta::StepDelta;
use crate::observation::{Sample, SharedMemory};
use crate::usage::Usage;

/// Movement below this is not worth a scan.
const NOISE_BYTES: u64 = MIB;

/// How the node's shared memory has moved since some moment.
#[derive(Debug, Clone, Copy, Default)]
struct Drift {
    rise: u64,
    fall: u64,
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
    pub node_gain_bytes: u64,
}

impl ScannedShared {
    /// Notes an interval, in which `rise` of the node's gain can have been the step's.
    pub fn drift(&mut self, rise: u64, delta: &StepDelta) {
        let fall = delta.node.shmem_fall;
        for drift in [&mut self.drift, &mut self.drift_of_next] {
            drift.rise += rise;
            drift.fall += fall;
            drift.possible_rise += rise.max(delta.sum.shared_rise);
        }
        self.remapped_bytes += delta.remapped;
        self.node_gain_bytes = (self.node_gain_bytes + rise).saturating_sub(fall);
    }

    /// `usage` is the step's total so far.
    pub fn note_activity(&mut self, _: &Sample, _usage: Usage, _rise: u64, _: &StepDelta) {}

    pub fn wants_scan(&self) -> bool {
        let fall = self.drift_of_next.fall.min(self.scanned.bytes.max);
        self.drift_of_next.rise + fall + self.remapped_bytes > NOISE_BYTES
    }

    pub fn begin_scan(&mut self) {
        self.drift_of_next = Drift::default();
        self.remapped_bytes = 0;
    }

    pub fn take_scan(&mut self, scanned: SharedMemory) {
        self.scanned = scanned;
        self.drift = self.drift_of_next;
    }

    /// What the node has lost since the last finished scan was ordered.
    pub fn fall_bytes(&self) -> u64 {
        self.drift.fall
    }

    /// The best figure and the upper bound, where one process maps at most `largest_mapped_bytes`.
    pub fn estimate(&self, largest_mapped_bytes: u64) -> (u64, u64) {
        let Bounds { best, max, .. } = self.scanned.bytes;
        // Mapped pages are the step's own only as far as the node has gained any.
        let mapped = largest_mapped_bytes.saturating_sub(self.scanned.foreign_bytes);
        let gained = mapped.min(best + self.drift.rise);
        (
            best.saturating_sub(self.drift.fall).max(gained),
            (max + self.drift.possible_rise).max(largest_mapped_bytes),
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
        shared.drift(100 * MIB, &StepDelta::default());
        assert_eq!(
            bounds(&shared, 70 * MIB),
            Bounds::new(10 * MIB, 70 * MIB, 110 * MIB)
        );
    }
}
