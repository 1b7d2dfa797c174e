//! The one estimate that Slurm's gatherer is given, as `OverMemoryKill` acts on it.
//!
//! Its field is private, so it comes only from the estimator's lower bound. Our own kills need a
//! [proof](crate::proof).

use crate::memory::Estimator;

/// The lower bound on the memory in use at one instant of the latest sample.
///
/// A best figure or an upper bound cannot be passed off as one:
///
/// ```compile_fail,E0423
/// let guess = steptally_accounting::enforceable::EnforceableBytes(1 << 30);
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct EnforceableBytes(u64);

impl EnforceableBytes {
    pub fn of(estimator: &Estimator) -> Self {
        Self(estimator.level().lower.bytes())
    }

    /// One of `count` equal parts, rounded down so that the parts never add up to more.
    pub fn divided(self, count: usize) -> Self {
        Self(self.0 / count.max(1) as u64)
    }

    pub fn get(self) -> u64 {
        self.0
    }
}
