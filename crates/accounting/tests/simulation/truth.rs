//! What is really in use, worked out from the page frames after every op.

use std::collections::{BTreeMap, BTreeSet};

use super::cgroup::Charge;
use super::events::Event;
use super::history::Cgroup;
use super::kernel::Kernel;
use super::pages::{Lazy, PAGE};
use super::shmem::Maker;

/// Memory in use. The three figures are equal unless the counters are off, or a step maps a
/// sibling's shared memory, which may count for either of them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Truth {
    pub bytes: u64,
    /// No upper bound may be below this.
    pub least: u64,
    /// No lower bound may be above this.
    pub most: u64,
    /// No proof may be above this. It allows for no counter's error. Without a cgroup it includes
    /// the user's other shared memory where the step has written to it.
    pub most_proven: u64,
}

impl Truth {
    fn higher(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.max(other.bytes),
            least: self.least.max(other.least),
            most: self.most.max(other.most),
            most_proven: self.most_proven.max(other.most_proven),
        }
    }
}

impl Kernel {
    /// The part of a step's memory that its sources can prove to be its own, less their error.
    pub fn provable_bytes(&self, step: usize) -> u64 {
        let (truth, charge) = (self.steps[step].now, self.steps[step].cgroup.now);
        if self.machine.cgroup != Cgroup::None {
            return (charge.anon_lru() + charge.swap)
                .saturating_sub(self.machine.cgroup.error_bytes());
        }
        let found = self
            .processes
            .iter()
            .filter(|it| it.step == step && !it.is_unfound);
        let spaces = found
            .filter_map(|it| self.space(it.id))
            .filter(|it| !it.is_non_dumpable);
        let (mut frames, mut objects) = (BTreeMap::new(), BTreeSet::new());
        for space in spaces {
            for pte in &space.ptes {
                *frames.entry(pte.frame).or_insert(0) += 1;
            }
            objects.extend(
                space
                    .mappings
                    .iter()
                    .filter(|it| it.is_writable && it.touched > 0)
                    .map(|it| it.object),
            );
        }
        // A hidden process takes its share of a page's `Pss` with it.
        frames.retain(|index, readable| {
            let frame = self.pages.frames[*index];
            frame.lazy != Lazy::Clean && frame.users() == *readable
        });
        let objects = objects.iter().map(|it| &self.shmem.objects[*it]);
        let own = objects.filter(|it| {
            it.maker == Maker::Step(step) && it.mapped_by.iter().all(|it| *it == step)
        });
        let pages = frames.len() as u64 + own.map(|it| it.pages).sum::<u64>();
        (pages * PAGE).saturating_sub(truth.bytes - truth.least)
    }

    pub(super) fn take_stock(&mut self) {
        let has_no_cgroup = self.machine.cgroup == Cgroup::None;
        let mut job = Truth::default();
        for index in 0..self.steps.len() {
            let shmem = self.shmem.pages(|it| it.maker == Maker::Step(index)) * PAGE;
            let cache = self.steps[index].cache_pages * PAGE;
            let mut charge = Charge {
                shmem,
                cache,
                ..Charge::default()
            };
            let mut bytes = shmem;
            for frame in self
                .pages
                .frames
                .iter()
                .filter(|it| it.step == index && it.users() > 0)
            {
                bytes += PAGE * u64::from(frame.lazy != Lazy::Clean);
                charge.anon += PAGE * u64::from(frame.mapcount > 0);
                charge.swap += PAGE * u64::from(frame.mapcount == 0);
                charge.anon_on_file_lru += PAGE * u64::from(frame.lazy != Lazy::No);
            }
            let spaces = self.pages.spaces.iter().filter(|it| it.step == index);
            let error = spaces.map(|it| it.counter_error()).sum::<u64>() * PAGE;
            self.events.note_if(error > 0, Event::CounterOff);
            let siblings = self.shmem.pages(|it| {
                matches!(it.maker, Maker::Step(maker) if maker != index)
                    && it.mapped_by.contains(&index)
            });

            let step = &mut self.steps[index];
            let (since, old) = (&mut step.since_sample, step.cgroup.now);
            since.has_fallen |= bytes < step.now.bytes;
            since.cache_moved |= charge.cache != old.cache;
            since.swap_rose |= charge.swap > old.swap;
            self.events.note_if(
                since.swap_rose && charge.swap < old.swap,
                Event::FleetingSwap,
            );

            step.cgroup
                .charge(charge, self.machine.cgroup == Cgroup::Lagging);
            // A breakdown that lags is a counter's error too.
            let most = (bytes + error).max(step.cgroup.listed.anon_lru() + charge.swap);
            let least = bytes.saturating_sub(error);
            let is_stale = step.cgroup.is_lagging() && charge.swap > 0;
            self.events
                .note_if(is_stale, Event::BreakdownLaggedBesideSwap);
            let is_stale = step.cgroup.listed.cache > charge.cache;
            self.events
                .note_if(is_stale, Event::CacheDroppedWhileLagging);
            let lent = self.shmem.pages(|it| {
                it.maker == Maker::Step(index) && it.mapped_by.iter().any(|it| *it != index)
            });
            let touched = self
                .shmem
                .pages(|it| has_no_cgroup && it.touched_by.contains(&index));
            step.now = Truth {
                bytes,
                least: least.saturating_sub(lent * PAGE),
                most: most + siblings * PAGE,
                most_proven: bytes + (siblings + touched) * PAGE,
            };
            step.peak = step.peak.higher(step.now);
            job = Truth {
                bytes: job.bytes + bytes,
                least: job.least + least,
                most: job.most + most,
                most_proven: job.most_proven + bytes,
            };
        }
        let touched = self
            .shmem
            .pages(|it| has_no_cgroup && !it.touched_by.is_empty());
        job.most_proven += touched * PAGE;
        self.job_peak = self.job_peak.higher(job);
    }
}
