//! One process of a family: how much of its memory is inherited, or given back.

use steptally_core::units::MIB;

use crate::observation::{Footprint, PageDetail, ProcessId};

const COUNTER_NOISE_BYTES: u64 = MIB;

#[derive(Debug, Clone)]
pub struct Member {
    pub id: ProcessId,
    pub footprint: Footprint,
    /// At most this much of its anonymous memory is mapped by an elder too.
    pub inherited_bytes: u64,
    pub has_forked: bool,
    pub exclusive_hugetlb_bytes: u64,
    /// Found given back by the last survey.
    pub lazy_bytes: u64,
    /// May have been given back since.
    pub lazy_doubt_bytes: u64,
}

impl Member {
    pub fn own_bytes(&self) -> u64 {
        self.footprint.anon_bytes - self.inherited_bytes
    }

    /// What its counter has and a walk did not find. `munmap` takes a mapping off the list at once,
    /// and the counter falls only as the pages go.
    pub fn unwalked_bytes(&self, detail: PageDetail) -> u64 {
        let bytes = (self.footprint.anon_bytes).saturating_sub(detail.walked_bytes);
        if bytes > COUNTER_NOISE_BYTES {
            bytes
        } else {
            0
        }
    }

    pub fn take_detail(&mut self, detail: PageDetail, lazy_since_bytes: u64) {
        let now = &self.footprint;
        let unwalked = self.unwalked_bytes(detail);
        self.inherited_bytes = self.inherited_bytes.min(detail.shared_bytes + unwalked);
        self.exclusive_hugetlb_bytes = detail.exclusive_hugetlb_bytes.min(now.hugetlb_bytes);
        if let Some(lazy) = detail.lazily_freed_bytes {
            let doubt = lazy_since_bytes + unwalked.min(self.lazy_bytes + self.lazy_doubt_bytes);
            self.lazy_bytes = lazy.min(now.anon_bytes);
            self.lazy_doubt_bytes = doubt.min(now.anon_bytes - self.lazy_bytes);
        }
    }
}
