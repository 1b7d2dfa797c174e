//! Memory limits, and a site's settings for enforcing them. The accounting crate's enforcer applies them.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use crate::record::Scope;
use crate::units::{UnitError, parse_share, parse_size};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Enforce {
    Off,
    #[default]
    Warn,
    Kill,
}

/// How far over its limit a job may go.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Margin {
    Bytes(u64),
    Share(f64),
}

impl Margin {
    /// The most that a job with this limit may hold.
    pub fn above(self, limit_bytes: u64) -> u64 {
        limit_bytes.saturating_add(match self {
            Self::Bytes(bytes) => bytes,
            Self::Share(share) => (limit_bytes as f64 * share) as u64,
        })
    }
}

impl Default for Margin {
    fn default() -> Self {
        Self::Bytes(0)
    }
}

impl FromStr for Margin {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        if text.ends_with('%') {
            parse_share(text).map(Self::Share)
        } else {
            parse_size(text).map(Self::Bytes)
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub enforce: Enforce,
    pub margin: Margin,
    /// How long a job may stay over.
    pub grace_ns: u64,
}

/// Allocations on this node. `None` is no limit.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub step_bytes: Option<u64>,
    pub job_bytes: Option<u64>,
}

impl Limits {
    pub fn tightest(&self) -> Option<u64> {
        self.step_bytes.into_iter().chain(self.job_bytes).min()
    }
}
