//! The one figure on which a limit may be enforced.
//!
//! Its field is private, so it comes only from an estimator's lower bound: this step's, or the one
//! that a sibling step published. The enforcer, the sibling steps and Slurm's gatherer take no other.

use std::iter::Sum;
use std::ops::Add;

use serde::{Deserialize, Serialize};

use crate::memory::Estimator;

/// The lower bound on the memory in use at one instant of the latest sample.
///
/// A best figure or an upper bound cannot be passed off as one:
///
/// ```compile_fail,E0423
/// let guess = steptally_accounting::enforceable::EnforceableBytes(1 << 30);
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct EnforceableBytes(u64);

impl EnforceableBytes {
    pub fn of(estimator: &Estimator) -> Self {
        Self(estimator.level().lower.bytes())
    }

    /// The part that does not rest on a scan of shared memory, which is older than the sample.
    pub fn without_scan(estimator: &Estimator) -> Self {
        let lower = estimator.level().lower;
        Self(lower.bytes().saturating_sub(lower.scanned_bytes()))
    }

    /// One of `count` equal parts, rounded down so that the parts never add up to more.
    pub fn divided(self, count: usize) -> Self {
        Self(self.0 / count.max(1) as u64)
    }

    pub fn get(self) -> u64 {
        self.0
    }

    #[cfg(test)]
    pub(crate) fn assumed(bytes: u64) -> Self {
        Self(bytes)
    }
}

impl Add for EnforceableBytes {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sum for EnforceableBytes {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}
