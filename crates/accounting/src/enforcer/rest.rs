//! After an acquittal, how long proof is not sought again.

use steptally_core::units::{MIB, MILLISECOND_NS, SECOND_NS};

const SHORTEST_NS: u64 = 250 * MILLISECOND_NS;
/// A job that gets over its limit just after an acquittal is still caught within 30 s.
const LONGEST_NS: u64 = 10 * SECOND_NS;
/// A rest is at least this many times as long as the work before it.
const REST_PER_WORK: u64 = 20;
const LEAST_GROWTH_BYTES: u64 = 8 * MIB;

#[derive(Debug, Default)]
pub struct Rest {
    length_ns: u64,
    until_ns: u64,
    /// An estimate above this has grown by more than the room that was found.
    until_bytes: u64,
}

impl Rest {
    /// Rests double while acquittals follow one another.
    pub fn begin(&mut self, now_ns: u64, cost_ns: u64, estimate_bytes: u64, room_bytes: u64) {
        let is_in_a_row = now_ns < self.until_ns + 2 * self.length_ns;
        let doubled_ns = if is_in_a_row { self.length_ns * 2 } else { 0 };
        self.length_ns = (doubled_ns.clamp(SHORTEST_NS, LONGEST_NS)).max(cost_ns * REST_PER_WORK);
        self.until_ns = now_ns + self.length_ns;
        self.until_bytes = estimate_bytes.saturating_add(room_bytes.max(LEAST_GROWTH_BYTES));
    }

    /// `None` if it is over.
    pub fn end_ns(&self, now_ns: u64, estimate_bytes: u64) -> Option<u64> {
        Some(self.until_ns).filter(|it| now_ns < *it && estimate_bytes <= self.until_bytes)
    }
}
