//! The processes that have grown most, and most lately.

use std::collections::BTreeMap;

use steptally_core::units::{KIB, seconds};

use crate::observation::ProcessId;

const MOST_KEPT: usize = 256;
/// Less than this between two samples is no growth.
const LEAST_BYTES: u64 = 256 * KIB;
/// The least growth is forgotten after this long, and twice as much a second later.
const MEMORY_SECONDS: f64 = 2.0;

/// Each has the logarithm of its growth plus the time, so growth loses half its weight each second.
#[derive(Debug, Default)]
pub struct Growers(BTreeMap<ProcessId, f64>);

impl Growers {
    pub fn note(&mut self, id: ProcessId, bytes: u64, at_ns: u64) {
        if bytes >= LEAST_BYTES {
            let rank = self.0.entry(id).or_default();
            *rank = rank.max((bytes as f64).log2() + seconds(at_ns));
            if self.0.len() > 2 * MOST_KEPT {
                self.0 = self.ranked().into_iter().collect();
            }
        }
    }

    pub fn remove(&mut self, id: ProcessId) {
        self.0.remove(&id);
    }

    /// Foremost first. With `now_ns`, only those that are still growing.
    pub fn foremost(&self, now_ns: Option<u64>) -> impl Iterator<Item = ProcessId> {
        let least = now_ns.map_or(0.0, |it| {
            (LEAST_BYTES as f64).log2() + seconds(it) - MEMORY_SECONDS
        });
        let ranked = self.ranked().into_iter();
        ranked.filter(move |it| it.1 >= least).map(|it| it.0)
    }

    fn ranked(&self) -> Vec<(ProcessId, f64)> {
        let mut ranked: Vec<_> = self.0.iter().map(|(id, rank)| (*id, *rank)).collect();
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked.truncate(MOST_KEPT);
        ranked
    }
}

#[cfg(test)]
mod tests {
    use steptally_core::units::{MIB, SECOND_NS};

    use super::*;

    #[test]
    fn recent_growth_outranks_larger_growth_long_ago() {
        let mut growers = Growers::default();
        for (pid, bytes, second) in [
            (1, 1000 * MIB, 0),
            (2, MIB, 60),
            (3, 8 * MIB, 60),
            (4, KIB, 60),
        ] {
            growers.note(
                ProcessId {
                    pid,
                    start_ticks: 0,
                },
                bytes,
                second * SECOND_NS,
            );
        }
        let pids = |now_ns| {
            growers
                .foremost(now_ns)
                .map(|it| it.pid)
                .collect::<Vec<_>>()
        };
        assert_eq!(pids(None), [3, 2, 1]);
        assert_eq!(pids(Some(61 * SECOND_NS)), [3, 2]);
    }
}
