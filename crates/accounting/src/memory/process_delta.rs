//! How far one process's memory can have moved between two readings.

use steptally_core::bounds::tolerance;
use steptally_core::units::MIB;

use super::skew::NodeDelta;
use crate::observation::{AddressSpace, Footprint};

/// In bytes of anonymous memory, but for `shared_rise` and `shared_touched`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ProcessDelta {
    pub rise: u64,
    pub fall: u64,
    /// At most this much was copied on write, which moves no counter but the faults.
    pub copied: u64,
    /// At most this much was held, at some instant, above both readings.
    pub excursion: u64,
    /// At most this much of `copied` and `excursion` together, as one fault cannot bring both.
    pub unsampled: u64,
    /// The part of the excursion that a new `VmHWM` attests.
    pub spike: u64,
    /// The new `VmHWM` is the old one, within the counters' noise.
    pub is_repeat: bool,
    /// At most this much new shared memory was touched.
    pub shared_rise: u64,
    /// The growth of mapped shared memory, if it took about one fault a page.
    pub shared_touched: u64,
}

impl ProcessDelta {
    pub fn between(before: &Footprint, after: &Footprint, faults: u64, node: NodeDelta) -> Self {
        let rise = after.anon_bytes.saturating_sub(before.anon_bytes);
        let shmem_rise = after.shmem_bytes.saturating_sub(before.shmem_bytes);
        let spare = node.most_faulted(faults).saturating_sub(rise);

        let sampled = before.anon_bytes.max(after.anon_bytes);
        let above_samples = |mapped: fn(u64, u64) -> u64| {
            (after.high_water_bytes + after.swap_bytes).saturating_sub(
                sampled
                    + mapped(before.file_bytes, after.file_bytes)
                    + mapped(before.shmem_bytes, after.shmem_bytes),
            )
        };
        // A `VmHWM` that has fallen was reset, as by an exec between two of our reads, and bounds nothing.
        let is_reset = after.high_water_bytes + MIB < before.high_water_bytes;
        let under_hwm = if is_reset {
            u64::MAX
        } else {
            above_samples(u64::min)
        };
        let excursion = under_hwm.min(spare.saturating_sub(shmem_rise));

        // Reading a mapped file brings in many pages a fault, so a `VmHWM` that the faults
        // cannot account for was set by droppable memory.
        let attested = above_samples(u64::max);
        let is_new_hwm = after.high_water_bytes > before.high_water_bytes;
        let spike = if is_new_hwm && excursion >= attested / 2 {
            attested.min(excursion)
        } else {
            0
        };
        let old_hwm = before.high_water_bytes;
        let is_repeat = after.high_water_bytes <= old_hwm + tolerance(old_hwm);
        let on_shmem = touched(shmem_rise, spare);
        let copied = spare
            .saturating_sub(on_shmem)
            .min(node.small_faulted(faults));
        Self {
            rise,
            fall: before.anon_bytes.saturating_sub(after.anon_bytes),
            copied,
            excursion,
            unsampled: spare.min(copied + excursion),
            spike,
            is_repeat,
            shared_rise: shmem_rise.min(spare),
            shared_touched: on_shmem.min(spare),
        }
    }

    /// For a process at first sight, or after its exec, which began with at most `inherited_bytes`.
    pub fn since_birth(
        inherited_bytes: u64,
        space: &AddressSpace,
        faults: u64,
        node: NodeDelta,
    ) -> Self {
        let now = space.footprint;
        let at_birth = Footprint {
            anon_bytes: inherited_bytes,
            high_water_bytes: inherited_bytes,
            ..now
        };
        let mut delta = Self::between(&at_birth, &now, faults, node);
        // Pages that it no longer maps may live on in its children.
        delta.copied = node.most_faulted(faults).saturating_sub(delta.rise);
        // Fork copies no page tables of shared memory.
        delta.shared_touched = touched(now.shmem_bytes, delta.copied).min(delta.copied);
        if !space.forked {
            // Faults before the exec filled an address space whose `VmHWM` is gone.
            delta.excursion = delta.copied;
        }
        delta.unsampled = delta.copied.max(delta.excursion);
        // What it inherited and has dropped again took no faults.
        let mapped = now.anon_bytes + now.file_bytes + now.shmem_bytes;
        delta.excursion = (delta.excursion).max(now.largest_anon_bytes().saturating_sub(mapped));
        delta
    }

    /// The attested spike, if there is one, above the lower of the two readings.
    pub fn spike_height(&self) -> u64 {
        match self.spike {
            0 => 0,
            spike => spike + self.rise + self.fall,
        }
    }
}

/// Writing to shared memory takes a fault a page. Reading it takes far fewer, and then the faults
/// do not cover its growth and are not put down to it.
fn touched(shmem_rise_bytes: u64, faulted_bytes: u64) -> u64 {
    if faulted_bytes >= shmem_rise_bytes - shmem_rise_bytes / 8 {
        shmem_rise_bytes
    } else {
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::observation::PageSizes;

    const NO_HUGE_PAGES: NodeDelta = NodeDelta {
        pages: PageSizes {
            base_bytes: 4096,
            huge_bytes: 2 * MIB,
        },
        huge_bytes: 0,
        lazily_freed: 0,
        shmem_rise: 0,
        shmem_fall: 0,
    };

    fn holding(anon_mib: u64, high_water_mib: u64) -> Footprint {
        Footprint {
            anon_bytes: anon_mib * MIB,
            high_water_bytes: high_water_mib * MIB,
            ..Footprint::default()
        }
    }

    #[test]
    fn a_new_hwm_that_the_faults_explain_is_a_spike() {
        let (before, after) = (holding(400, 400), holding(400, 800));
        let delta = ProcessDelta::between(&before, &after, 400 * 256, NO_HUGE_PAGES);
        assert_eq!((delta.spike, delta.excursion), (400 * MIB, 400 * MIB));

        let with_huge_pages = NodeDelta {
            huge_bytes: 400 * MIB,
            ..NO_HUGE_PAGES
        };
        let delta = ProcessDelta::between(&before, &after, 200, with_huge_pages);
        assert_eq!(delta.spike, 400 * MIB);
    }

    #[test]
    fn a_hwm_that_was_reset_bounds_nothing() {
        let delta =
            ProcessDelta::between(&holding(40, 40), &holding(0, 1), 47 * 256, NO_HUGE_PAGES);
        assert_eq!((delta.excursion, delta.spike), (47 * MIB, 0));
    }

    #[test]
    fn a_mapped_file_is_no_spike() {
        let (before, after) = (holding(100, 100), holding(100, 1100));
        let delta = ProcessDelta::between(&before, &after, 1000 * 16, NO_HUGE_PAGES);
        assert_eq!(delta.spike, 0);
    }

    #[test]
    fn shared_memory_that_is_read_by_fault_around_is_not_touched() {
        let mapped = Footprint {
            shmem_bytes: 300 * MIB,
            ..holding(0, 300)
        };
        let touched = |faults| {
            ProcessDelta::between(&holding(0, 0), &mapped, faults, NO_HUGE_PAGES).shared_touched
        };
        assert_eq!((touched(300 * 256), touched(300 * 16)), (300 * MIB, 0));
    }

    #[test]
    fn faults_without_growth_may_be_copies() {
        let same = holding(200, 200);
        let delta = ProcessDelta::between(&same, &same, 200 * 256, NO_HUGE_PAGES);
        assert_eq!((delta.copied, delta.excursion), (200 * MIB, 0));
    }
}
