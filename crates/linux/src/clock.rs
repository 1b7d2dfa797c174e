//! Clocks, as plain numbers.

use rustix::time::{ClockId, clock_gettime};
use steptally_core::units::{MILLISECOND_NS, SECOND_NS};

fn read_ns(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * SECOND_NS + time.tv_nsec as u64
}

/// This clock is the same for all steps on the node, and does not move when the wall clock is set.
pub fn monotonic_ns() -> u64 {
    read_ns(ClockId::Monotonic)
}

pub fn thread_cpu_ns() -> u64 {
    read_ns(ClockId::ThreadCPUTime)
}

pub fn unix_ns() -> u64 {
    read_ns(ClockId::Realtime)
}

pub fn unix_ms() -> u64 {
    unix_ns() / MILLISECOND_NS
}
