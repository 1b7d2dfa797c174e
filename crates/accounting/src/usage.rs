//! What a process has used up. Unlike memory, it outlives the process.

use std::iter::Sum;
use std::ops::{Add, AddAssign};

use serde::{Deserialize, Serialize};
use steptally_core::record::{Cpu, Io};
use steptally_core::units::seconds;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// User and system time together.
    pub cpu_ns: u64,
    /// The part of `cpu_ns` spent in the kernel, to the nearest clock tick.
    pub system_ns: u64,
    /// `rchar`: bytes through read calls, whether or not a disk was involved.
    pub read_bytes: u64,
    /// `wchar`, likewise.
    pub write_bytes: u64,
    /// Page faults, which bound how much memory can have been touched.
    pub faults: u64,
    /// Those of the faults that waited for storage.
    pub major_faults: u64,
    /// `read_bytes` and `write_bytes` in the kernel's `io`: what came from storage, or is to go there.
    pub storage_read_bytes: u64,
    pub storage_write_bytes: u64,
}

impl Usage {
    /// Field by field, stopping at zero.
    pub fn minus(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }

    pub fn higher(self, other: Self) -> Self {
        self.zip(other, u64::max)
    }

    pub fn lower(self, other: Self) -> Self {
        self.zip(other, u64::min)
    }

    /// With at least this much CPU time. The kernel's counts have no split, so the rest is split
    /// like the known part.
    pub fn with_cpu_of(self, cpu_ns: u64) -> Self {
        if cpu_ns <= self.cpu_ns {
            return self;
        }
        let share = self.system_ns as f64 / self.cpu_ns.max(1) as f64;
        Self {
            cpu_ns,
            system_ns: (cpu_ns as f64 * share) as u64,
            ..self
        }
    }

    /// Rounded down.
    pub fn times(self, share: f64) -> Self {
        self.zip(self, |value, _| (value as f64 * share) as u64)
    }

    fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            cpu_ns: combine(self.cpu_ns, other.cpu_ns),
            system_ns: combine(self.system_ns, other.system_ns),
            read_bytes: combine(self.read_bytes, other.read_bytes),
            write_bytes: combine(self.write_bytes, other.write_bytes),
            faults: combine(self.faults, other.faults),
            major_faults: combine(self.major_faults, other.major_faults),
            storage_read_bytes: combine(self.storage_read_bytes, other.storage_read_bytes),
            storage_write_bytes: combine(self.storage_write_bytes, other.storage_write_bytes),
        }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

impl From<Usage> for Cpu {
    fn from(usage: Usage) -> Self {
        Self {
            user_seconds: seconds(usage.cpu_ns.saturating_sub(usage.system_ns)),
            system_seconds: seconds(usage.system_ns.min(usage.cpu_ns)),
        }
    }
}

impl From<Usage> for Io {
    fn from(usage: Usage) -> Self {
        Self {
            read_bytes: usage.read_bytes,
            write_bytes: usage.write_bytes,
        }
    }
}
