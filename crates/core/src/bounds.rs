//! An amount of memory, and how sure we are of it.

use std::iter::Sum;
use std::ops::Add;

use serde::{Deserialize, Serialize};

use crate::units::MIB;

/// Bytes, with `min <= best <= max`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    pub min: u64,
    pub best: u64,
    pub max: u64,
}

impl Bounds {
    /// Puts the three in order. The lower bound wins a conflict.
    pub fn new(min: u64, best: u64, max: u64) -> Self {
        let max = max.max(min);
        let best = best.clamp(min, max);
        Self { min, best, max }
    }

    pub fn exact(bytes: u64) -> Self {
        Self::new(bytes, bytes, bytes)
    }

    pub fn width(self) -> u64 {
        self.max.saturating_sub(self.min)
    }

    /// Far enough apart that a reader should be told why.
    pub fn is_wide(self) -> bool {
        self.width() > self.best / 10 + 16 * MIB
    }

    /// Bounds on the larger of two amounts.
    pub fn higher(self, other: Self) -> Self {
        self.zip(other, u64::max)
    }

    /// Takes these off the lower bound and the best figure, and leaves the upper bound.
    pub fn lowered(self, [min_bytes, best_bytes]: [u64; 2]) -> Self {
        let Self { min, best, max } = self;
        Self::new(
            min.saturating_sub(min_bytes),
            best.saturating_sub(best_bytes),
            max,
        )
    }

    fn zip(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            min: combine(self.min, other.min),
            best: combine(self.best, other.best),
            max: combine(self.max, other.max),
        }
    }
}

impl Add for Bounds {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl Sum for Bounds {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

/// The error worth spending CPU to remove from a figure of this size.
pub fn tolerance(bytes: u64) -> u64 {
    bytes / 64 + 2 * MIB
}
