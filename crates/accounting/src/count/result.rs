//! What a count of pages found.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Count {
    /// Whether page frames were counted, and not shares of pages.
    pub is_by_frames: bool,
    /// A process could not be read, or ended meanwhile.
    pub is_partial: bool,
    /// Anonymous memory and swap that was in use at one instant, at least.
    pub private_bytes: u64,
    /// The part of that which had been given back with `MADV_FREE`, and was in use again.
    pub reused_bytes: u64,
    pub hugetlb_bytes: u64,
    pub shared_bytes: u64,
    /// What was found, and left out because its process ran meanwhile.
    pub unsteady_bytes: u64,
    /// The most anonymous memory and swap that can have been in use throughout. `None` if a
    /// process could not be read.
    pub private_max_bytes: Option<u64>,
}
