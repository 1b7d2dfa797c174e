//! The signal that a user asks for when memory nears the limit.
//!
//! It goes by the best figure, as it only reaches processes that handle it.

use serde::{Deserialize, Serialize};
use steptally_core::limit::Limits;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Warning {
    pub signal: i32,
    /// The share of the limit at which it is sent.
    pub share: f64,
}

impl Warning {
    /// The room until the signal is due under the nearer limit, and the memory that counts against
    /// that limit. `None` if there is no limit.
    pub fn room(&self, limits: Limits, own_bytes: u64, siblings_bytes: u64) -> Option<(u64, u64)> {
        let uses = [
            (limits.step_bytes, own_bytes),
            (limits.job_bytes, own_bytes.saturating_add(siblings_bytes)),
        ];
        let room = |(limit, used): (Option<u64>, u64)| {
            Some((
                ((limit? as f64 * self.share) as u64).saturating_sub(used),
                used,
            ))
        };
        uses.into_iter().filter_map(room).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn siblings_count_only_against_the_jobs_limit() {
        let warning = Warning {
            signal: 10,
            share: 0.5,
        };
        let limits = Limits {
            step_bytes: Some(400),
            job_bytes: Some(1000),
        };
        assert_eq!(warning.room(limits, 150, 100), Some((50, 150)));
        assert_eq!(warning.room(limits, 150, 400), Some((0, 550)));
        assert_eq!(warning.room(Limits::default(), 150, 400), None);
    }
}
