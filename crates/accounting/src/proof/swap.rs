//! Keeps a page that has just been swapped out from counting twice.
//!
//! In cgroup v2 the figure for swap is always fresh, while the breakdown may still list the page.

use steptally_core::units::SECOND_NS;

use crate::observation::CgroupMemory;

/// The kernel renews the breakdown at least this often.
const LONGEST_LAG_NS: u64 = 2 * SECOND_NS;

/// The lowest swap of the present period and of the one before it.
#[derive(Debug, Default)]
pub struct SettledSwap {
    period_began_ns: u64,
    lowest_bytes: [u64; 2],
    latest_bytes: u64,
}

impl SettledSwap {
    /// The reading, with its swap cut to the lowest of the last 2 to 4 s, as the breakdown may be that old.
    pub fn settle(&mut self, cgroup: CgroupMemory, at_ns: u64) -> CgroupMemory {
        if at_ns >= self.period_began_ns + LONGEST_LAG_NS {
            self.period_began_ns = at_ns;
            self.lowest_bytes = [self.latest_bytes, self.lowest_bytes[0]];
        }
        self.latest_bytes = cgroup.swap_bytes.unwrap_or(0);
        self.lowest_bytes[0] = self.lowest_bytes[0].min(self.latest_bytes);
        let settled_bytes = self.lowest_bytes[0].min(self.lowest_bytes[1]);
        CgroupMemory {
            swap_bytes: cgroup.swap_bytes.map(|_| settled_bytes),
            ..cgroup
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rise_counts_once_the_breakdown_must_have_followed_and_a_fall_at_once() {
        let mut swap = SettledSwap::default();
        let mut second = 0;
        let settled = [0, 30, 30, 30, 30, 30, 10, 30].map(|bytes| {
            let cgroup = CgroupMemory {
                swap_bytes: Some(bytes),
                ..CgroupMemory::default()
            };
            second += 1;
            swap.settle(cgroup, second * SECOND_NS).swap_bytes.unwrap()
        });
        assert_eq!(settled, [0, 0, 0, 0, 0, 30, 10, 10]);
    }
}
