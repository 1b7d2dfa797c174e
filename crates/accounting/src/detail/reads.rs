//! What a step's total of reads says about its cached file pages.

use steptally_core::units::MIB;

use crate::observation::CgroupMemory;
use crate::usage::Usage;

/// File pages stay in the cache after their last use, so they add only to the memory that the step
/// held before it read again.
#[derive(Debug, Default)]
pub struct Reads {
    /// The total when it had last grown notably.
    read_bytes: u64,
    /// The highest levels since then, and in the stretch that ended then.
    since: [u64; 2],
    before: [u64; 2],
}

impl Reads {
    /// Takes in levels of memory, and returns those that `hot_bytes` of file pages come on top of.
    pub fn note(&mut self, levels: [u64; 2], usage: Usage, hot_bytes: u64) -> [u64; 2] {
        self.since = [0, 1].map(|index| self.since[index].max(levels[index]));
        let gain_bytes = usage.read_bytes.saturating_sub(self.read_bytes);
        if gain_bytes >= (hot_bytes / 16).max(4 * MIB) || !has_reads(usage) {
            (self.read_bytes, self.before) = (usage.read_bytes, std::mem::take(&mut self.since));
        }
        self.before
    }
}

/// The cgroup's pages that were read twice and are not mapped. `splice`, as in `cp`, makes the kernel
/// take pages for that at their first read, so the step's reads must bear it out.
pub fn active_bytes(cgroup: CgroupMemory, usage: Usage, mapped_bytes: u64) -> u64 {
    let unmapped_bytes = cgroup.cache_bytes.saturating_sub(cgroup.mapped_file_bytes);
    let listed_bytes = cgroup.active_file_bytes.min(unmapped_bytes);
    let first_reads = [
        usage.storage_read_bytes.saturating_sub(mapped_bytes),
        usage.storage_write_bytes.min(listed_bytes),
    ];
    match has_reads(usage) {
        true => listed_bytes.min(
            first_reads
                .into_iter()
                .fold(usage.read_bytes, u64::saturating_sub),
        ),
        false => listed_bytes,
    }
}

/// Every program reads something as it starts, so 0 means that `io` was not to be had.
pub fn has_reads(usage: Usage) -> bool {
    usage.read_bytes > 0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage([read, from_storage, to_storage]: [u64; 3]) -> Usage {
        Usage {
            read_bytes: read * MIB,
            storage_read_bytes: from_storage * MIB,
            storage_write_bytes: to_storage * MIB,
            ..Usage::default()
        }
    }

    #[test]
    fn a_copy_that_is_read_once_is_not_read_twice() {
        let cgroup = CgroupMemory {
            cache_bytes: 800 * MIB,
            active_file_bytes: 400 * MIB,
            ..CgroupMemory::default()
        };
        let active = |totals| active_bytes(cgroup, usage(totals), 0) / MIB;
        assert_eq!(
            [[800, 400, 400], [800, 400, 0], [1200, 400, 9000]].map(active),
            [0, 400, 400]
        );
    }

    #[test]
    fn a_later_stage_adds_to_the_pages_only_if_they_are_read_after_it() {
        let mut reads = Reads::default();
        let stages = [(10, 800), (500, 803), (10, 803), (10, 1200)];
        let levels =
            stages.map(|(level, read)| reads.note([level; 2], usage([read, 0, 0]), 400 * MIB)[0]);
        assert_eq!(levels, [10, 10, 10, 500]);
    }
}
