//! Notes changes that fall between the same two samples, where one can hide the other.

use super::events::Event;
use super::history::Op;
use super::kernel::{Kernel, Process};
use super::shmem::Maker;

/// What a step has done since its last sample.
#[derive(Debug, Clone, Default)]
pub struct SinceSample {
    pub has_fallen: bool,
    wrote_tmpfs: bool,
    /// What no process's counters had any more, at that sample.
    uncounted_write_bytes: u64,
    pub cache_moved: bool,
    pub swap_rose: bool,
    /// One bit for each pid.
    freed_anon: u32,
    touched_shmem: u32,
    /// For each object that had been made by that sample, whether it was still there.
    existed: Vec<bool>,
}

impl Kernel {
    /// The step's sampler has read the node's counters.
    pub(super) fn note_sample(&mut self, step: usize) {
        self.steps[step].since_sample = SinceSample {
            existed: self.shmem.objects.iter().map(|it| it.pages > 0).collect(),
            uncounted_write_bytes: self.uncounted_write_bytes(step),
            ..SinceSample::default()
        };
        for object in &mut self.shmem.objects {
            object.is_unwitnessed &= object.maker != Maker::Step(step);
        }
    }

    fn uncounted_write_bytes(&self, step: usize) -> u64 {
        let own = self.processes.iter().filter(|it| it.step == step);
        let counted: u64 = own.map(|it| (it.own + it.reaped).write_bytes).sum();
        self.steps[step].used.write_bytes - counted
    }

    fn has_lent_unlinked_file(&self, step: usize) -> bool {
        let own = self.pages.spaces.iter().filter(|it| it.step == step);
        let mapped: Vec<usize> = own
            .flat_map(|it| &it.mappings)
            .map(|it| it.object)
            .collect();
        self.shmem.objects.iter().enumerate().any(|(index, it)| {
            it.maker == Maker::Step(step)
                && it.pages > 0
                && !it.is_linked
                && !mapped.contains(&index)
        })
    }

    pub(super) fn note_op(&mut self, index: usize, op: Op, faults: u64) {
        let Process {
            id,
            step,
            space,
            exec_id,
            is_vforked,
            ..
        } = self.processes[index];
        let since = &mut self.steps[step].since_sample;
        match op {
            Op::WriteTmpfsFile(_) => since.wrote_tmpfs = true,

            Op::Free(_) => since.freed_anon |= 1 << id.pid,
            Op::TouchShared
            | Op::AttachReadOnly(_)
            | Op::AttachWritable(_)
            | Op::MapShared(_)
            | Op::MapTmpfsFile(_)
                if faults > 0 =>
            {
                since.touched_shmem |= 1 << id.pid;
            }
            _ => {}
        }
        let spaces = &mut self.pages.spaces;
        spaces[space.unwrap()].has_guest_faults |= is_vforked && faults > 0;
        let has_forks = || spaces.iter().filter(|it| it.exec_id == exec_id).count() > 1;
        let is_unseen = spaces[space.unwrap()].has_guest_faults && has_forks();
        self.events
            .note_if(is_unseen, Event::GuestFaultedAmongForks);
    }

    pub(super) fn note_coincidences(&mut self) {
        let misses_swap = self
            .pages
            .spaces
            .iter()
            .any(|it| it.high_water_misses_swap());
        self.events.note_if(misses_swap, Event::HighWaterMissesSwap);
        for (step, since) in self.steps.iter().map(|it| &it.since_sample).enumerate() {
            let (old, new) = self.shmem.objects.split_at(since.existed.len());
            let old_freed = || {
                old.iter()
                    .zip(&since.existed)
                    .filter(|it| *it.1 && it.0.pages == 0)
                    .map(|it| it.0)
            };
            let mut freed = old_freed().chain(new.iter().filter(|it| it.pages == 0));
            let lost_counted = freed.any(|it| it.scanned_by.contains(&step));
            let has_made = new.iter().any(|it| it.maker == Maker::Step(step));
            let mut freed = old_freed().chain(new.iter().filter(|it| it.pages == 0));
            let fell_unseen = freed.any(|it| it.maker == Maker::Step(step));
            let may_be_unfound = since.has_fallen && self.events.has(Event::UnfoundFork);
            let lost_own = old_freed().any(|it| it.maker == Maker::Step(step));
            for (condition, event) in [
                (
                    since.wrote_tmpfs
                        && self.uncounted_write_bytes(step) > since.uncounted_write_bytes,
                    Event::TmpfsWriteUncounted,
                ),
                (self.has_lent_unlinked_file(step), Event::LentFileUnlinked),
                (
                    may_be_unfound && self.events.has(Event::CacheFilled),
                    Event::UnfoundFallBelowCachePeak,
                ),
                (
                    lost_own && new.iter().any(|it| it.maker != Maker::Step(step)),
                    Event::OwnObjectFreedBesideOthersNew,
                ),
                (
                    since.cache_moved && fell_unseen,
                    Event::CacheMovedBesideUnseenFall,
                ),
                (
                    since.wrote_tmpfs && since.has_fallen,
                    Event::TmpfsWriteBesideFall,
                ),
                (
                    since.freed_anon & since.touched_shmem != 0,
                    Event::SharedTouchBesideFree,
                ),
                (
                    lost_counted && !new.is_empty(),
                    Event::SharedMemoryFallMasked,
                ),
                (
                    has_made && old_freed().next().is_some(),
                    Event::SharedMemoryRiseMasked,
                ),
            ] {
                self.events.note_if(condition, event);
            }
        }
    }
}
