//! Totals over groups of precs, into which the dead are folded.

use std::collections::BTreeMap;

use steptally_core::name::Name;

use crate::gauge::Gauges;
use crate::observation::Footprint;
use crate::table::{Prec, Table};
use crate::usage::Usage;

/// Distinct names kept. Beyond it, the least significant half joins the rest.
const MAX_COMMANDS: usize = 1024;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Total {
    pub count: u64,
    pub usage: Usage,
    pub largest_bytes: u64,
    pub gauges: Gauges,
}

impl Total {
    pub fn add(&mut self, prec: &Prec) {
        self.merge(&Self {
            count: 1,
            usage: prec.own,
            largest_bytes: prec.largest_bytes,
            gauges: prec.gauges,
        });
    }

    fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.usage += other.usage;
        self.largest_bytes = self.largest_bytes.max(other.largest_bytes);
        self.gauges = self.gauges.combined(other.gauges);
    }
}

/// Slurm's figure, and what explains it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct RssSum {
    pub bytes: u64,
    pub processes: u64,
    pub file_bytes: u64,
}

/// Plain sums and maxima over the live processes.
#[derive(Debug, Clone, Copy, Default)]
pub struct LiveSums {
    pub rss: RssSum,
    pub swap_bytes: u64,
    pub page_table_bytes: u64,
    pub largest_file_bytes: u64,
    pub largest_shmem_bytes: u64,
}

impl LiveSums {
    pub fn over(table: &Table) -> Self {
        let mut sums = Self::default();
        for prec in table.iter() {
            let footprint = prec
                .space()
                .map_or_else(Footprint::default, |it| it.footprint);
            sums.rss.bytes += prec.rss_bytes();
            sums.rss.processes += u64::from(prec.is_live());
            sums.rss.file_bytes += footprint.file_bytes;
            sums.swap_bytes += footprint.swap_bytes;
            sums.page_table_bytes += footprint.page_table_bytes;
            sums.largest_file_bytes = sums.largest_file_bytes.max(footprint.file_bytes);
            sums.largest_shmem_bytes = sums.largest_shmem_bytes.max(footprint.shmem_bytes);
        }
        sums
    }
}

#[derive(Debug, Clone, Default)]
pub struct Commands {
    named: BTreeMap<Name, Total>,
    rest: Total,
}

impl Commands {
    pub fn add(&mut self, prec: &Prec) {
        self.named.entry(prec.name).or_default().add(prec);
        if self.named.len() > MAX_COMMANDS {
            let (kept, rest) = std::mem::take(self).top(MAX_COMMANDS / 2);
            self.named = kept.into_iter().collect();
            self.rest = rest;
        }
    }

    /// Up to `count` commands, half chosen by size and half by CPU, and the total of all others.
    pub fn top(self, count: usize) -> (Vec<(Name, Total)>, Total) {
        let mut all: Vec<_> = self.named.into_iter().collect();
        all.sort_unstable_by_key(|(name, total)| (u64::MAX - total.largest_bytes, *name));
        let by_size = all.len().min(count / 2);
        all[by_size..].sort_by_key(|(_, total)| u64::MAX - total.usage.cpu_ns);
        let mut rest = self.rest;
        for (_, total) in all.drain(count.min(all.len())..) {
            rest.merge(&total);
        }
        (all, rest)
    }
}
