//! Shows a step's shared memory objects to the real attribution, as the real scanner does.

use std::collections::BTreeMap;

use steptally_accounting::memory::{Activity, Attribution, Hold, Origin, Reach, Sighting};
use steptally_accounting::observation::{AddressSpace, ProcessId, SharedMemory};
use steptally_accounting::tracker::Tracker;
use steptally_core::bounds::Bounds;

use super::events::Event;
use super::exchange::Exchange;
use super::kernel::Kernel;
use super::pages::PAGE;
use super::shmem::Maker;

const TMPFS_DEVICE: u64 = 1;

#[derive(Debug, Default)]
pub struct Scanner {
    attribution: Attribution<usize>,
}

/// What a scan goes by, as it was when the scan was ordered.
#[derive(Debug)]
pub struct ScanOrder {
    targets: Vec<(ProcessId, AddressSpace)>,
    activity: Activity,
}

impl ScanOrder {
    pub fn new(targets: Vec<(ProcessId, AddressSpace)>, tracker: &Tracker) -> Self {
        let activity = tracker.account().memory().shared().activity();
        Self { targets, activity }
    }
}

impl Scanner {
    /// How much exists now of each object, as far as it is firmly the step's. Scans are atomic
    /// here, so no sibling has an earlier claim that the last one missed.
    pub fn own_objects(&self, kernel: &Kernel) -> BTreeMap<u64, u64> {
        let firm = (self.attribution.claims()).filter(|(_, it)| it.firm_bytes > 0);
        firm.map(|(index, claim)| {
            let bytes = kernel.shmem.objects[index].pages * PAGE;
            (index as u64, bytes.min(claim.firm_bytes))
        })
        .collect()
    }

    pub fn scan(
        &mut self,
        kernel: &mut Kernel,
        exchange: &mut Exchange,
        step: usize,
        ScanOrder { targets, activity }: &ScanOrder,
    ) -> SharedMemory {
        let (mut held, mut hidden_bytes) = (BTreeMap::new(), 0);
        let mut reaches = BTreeMap::<usize, Reach>::new();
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
                let hold = held.entry(mapping.object).or_insert(Hold::Reads);
                if mapping.is_writable {
                    *hold = Hold::Maps;
                    reaches.entry(mapping.object).or_default().mapped_bytes +=
                        target.footprint.shmem_bytes;
                }
            }
        }
        let mut sightings = BTreeMap::new();
        for (index, object) in kernel.shmem.objects.iter_mut().enumerate() {
            let hold = held.get(&index).copied().unwrap_or_default();
            let is_users = object.maker != Maker::OtherUser;
            if hold != Hold::None {
                object.scanned_by.push(step);
            } else if !(object.is_linked && is_users) {
                continue;
            }
            let sighting = Sighting {
                bytes: Bounds::exact(object.pages * PAGE),
                origin: if is_users {
                    Origin::New
                } else {
                    Origin::OtherUser
                },
                hold,
                reach: reaches.get(&index).copied().unwrap_or_default(),
                device: object.is_in_tmpfs.then_some(TMPFS_DEVICE),
                is_hugetlb: false,
                lasts: object.is_linked,
            };
            sightings.insert(index, sighting);
        }
        exchange.scans += 1;
        self.attribution
            .allot(&sightings, *activity, exchange.scans);
        let mut total = self
            .attribution
            .settle(&exchange.rivals(step), exchange.scans);
        exchange.members[step].claims = self.attribution.claims().collect();
        total.bytes.max += hidden_bytes;
        total
    }
}
