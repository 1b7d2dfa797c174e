//! The shared memory that scans have tied to the step, for a count to measure afresh.

use std::collections::BTreeMap;

/// A handle that any thread may use.
#[derive(Debug, Clone, Default)]
pub struct OwnObjects {}

impl OwnObjects {
    /// By a number that stays the same for each object: how much of it exists now, as far as the
    /// step can have made it. Huge pages are left out. It can block.
    pub fn measure(&self) -> BTreeMap<u64, u64> {
        BTreeMap::new()
    }
}
