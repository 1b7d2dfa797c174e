//! Adds up a step's shared memory by the rules of the real scanner.

use std::collections::BTreeMap;

use steptally_accounting::observation::{AddressSpace, ProcessId, SharedMemory};
use steptally_accounting::tracker::Tracker;
use steptally_accounting::usage::Usage;
use steptally_core::bounds::Bounds;

use super::events::Event;
use super::exchange::Exchange;
use super::kernel::Kernel;
use super::pages::PAGE;
use super::shmem::Maker;

#[derive(Debug, Clone, Copy)]
struct Known {
    was_writable: bool,
    /// It is another user's, or a sibling has claimed it.
    is_foreign: bool,
}

#[derive(Debug, Default)]
pub struct Scanner {
    objects: BTreeMap<usize, Known>,
}

/// What a scan goes by, as it was when the scan was ordered.
#[derive(Debug)]
pub struct ScanOrder {
    targets: Vec<(ProcessId, AddressSpace)>,
    usage: Usage,
}

impl ScanOrder {
    pub fn new(targets: Vec<(ProcessId, AddressSpace)>, tracker: &Tracker) -> Self {
        let usage = tracker.account().usage();
        Self { targets, usage }
    }
}

impl Scanner {
    /// How much exists now of each object that scans have tied to the step.
    #[allow(dead_code)]
    pub fn own_objects(&self, kernel: &Kernel) -> BTreeMap<u64, u64> {
        let own = (self.objects.iter()).filter(|(_, it)| it.was_writable && !it.is_foreign);
        own.map(|(index, _)| (*index as u64, kernel.shmem.objects[*index].pages * PAGE))
            .collect()
    }

    pub fn scan(
        &mut self,
        kernel: &mut Kernel,
        exchange: &mut Exchange,
        step: usize,
        ScanOrder { targets, usage }: &ScanOrder,
    ) -> SharedMemory {
        let (mut held, mut hidden_bytes) = (BTreeMap::new(), 0);
        for (id, target) in targets {
            let hidden = kernel.space(*id).filter(|it| it.is_non_dumpable);
            let is_missed = hidden.is_some_and(|it| it.mappings.iter().any(|it| it.touched == 0));
            kernel
                .events
                .note_if(is_missed, Event::UntouchedMappingRefused);
            let space = kernel.space(*id).filter(|it| !it.is_non_dumpable);
            let mappings = space.map_or(&[][..], |it| &it.mappings);
            if mappings.is_empty() {
                hidden_bytes += target.footprint.shmem_bytes;
            }
            for mapping in mappings {
                *held.entry(mapping.object).or_insert(false) |= mapping.is_writable;
            }
        }
        let objects = &mut kernel.shmem.objects;
        for (&index, is_writable) in &held {
            objects[index].scanned_by.push(step);
            let known = self.objects.entry(index).or_insert_with(|| Known {
                was_writable: false,
                is_foreign: objects[index].maker == Maker::OtherUser
                    || !exchange.claim(index, step),
            });
            known.was_writable |= is_writable;
        }
        self.objects.retain(|index, known| {
            let can_be_measured = held.contains_key(index) || objects[*index].is_linked;
            if !can_be_measured && !known.is_foreign {
                exchange.release(*index);
            }
            can_be_measured
        });

        let (mut total, mut in_tmpfs_bytes) = (SharedMemory::default(), 0);
        for (index, known) in &self.objects {
            let (object, bytes) = (&objects[*index], objects[*index].pages * PAGE);
            let held_bytes = if held.contains_key(index) { bytes } else { 0 };
            let min = if known.was_writable && !known.is_foreign {
                held_bytes
            } else {
                0
            };
            in_tmpfs_bytes += if object.is_in_tmpfs { bytes } else { 0 };
            total.foreign_bytes += held_bytes - min;
            if !known.is_foreign {
                total.bytes = total.bytes + Bounds::new(min, bytes, bytes);
                total.named_bytes += if object.is_linked { bytes } else { 0 };
            }
        }
        let anon_bytes = kernel.steps[step].cgroup.now.anon;
        let could_have_made = usage.write_bytes + (usage.faults * PAGE).saturating_sub(anon_bytes);
        let unexplained = kernel.shmem.pages(|it| it.is_in_tmpfs) * PAGE - in_tmpfs_bytes;
        let users = self.unheld_files_bytes(kernel);
        let could_have_written = usage.write_bytes.saturating_sub(total.bytes.best);
        let likely = if could_have_written >= users - users / 16 {
            users
        } else {
            0
        };
        let possible = users.max(unexplained.min(could_have_made));
        total.named_bytes += likely;
        total.bytes = total.bytes + Bounds::new(0, likely, possible + hidden_bytes);
        total
    }

    /// The user's tmpfs files that no process of the step was seen to hold.
    fn unheld_files_bytes(&self, kernel: &Kernel) -> u64 {
        let objects = kernel.shmem.objects.iter().enumerate();
        let unheld = objects.filter(|(index, it)| {
            it.is_linked && it.maker != Maker::OtherUser && !self.objects.contains_key(index)
        });
        unheld.map(|(_, it)| it.pages * PAGE).sum()
    }
}
