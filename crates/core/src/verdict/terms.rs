//! Names a request in the terms in which the job made its own.

use crate::record::{MemoryRequest, MemoryUnit, Origin, Record};
use crate::request::{
    DEFAULT_MARGIN, HEADROOM_BYTES, allowing, memory_request, padded, sets_own_memory,
};
use crate::units::{MIB, round_request};

pub struct Terms<'a>(&'a Record);

impl<'a> Terms<'a> {
    pub fn of(record: &'a Record) -> Self {
        Self(record)
    }

    pub fn allowing(&self, limit_bytes: u64) -> u64 {
        allowing(limit_bytes, self.0.site.as_ref())
    }

    pub fn with_margin(&self, need_bytes: u64) -> u64 {
        let margin = self.0.site.as_ref().and_then(|it| it.margins.memory);
        padded(need_bytes, margin.unwrap_or(DEFAULT_MARGIN), HEADROOM_BYTES)
    }

    /// What gives the step this limit: the job's memory on the node, and the option that asks for it.
    pub fn request_for(&self, limit_bytes: u64) -> (u64, String) {
        let record = self.0;
        let asked = record.request.as_ref().and_then(|it| it.memory);
        // Without a request of its own, a script that has no steps is best served by --mem.
        let form = asked.or(memory_request(record)
            .filter(|_| record.memory.limit_bytes < record.job_memory.limit_bytes));
        let form = form
            .filter(|it| it.per != MemoryUnit::Node && it.bytes > 0 && !sets_own_memory(record));
        let units_in = |limit: Option<u64>| Some((limit? / form?.bytes).max(1));
        let step_units = units_in(record.memory.limit_bytes);
        let job_units = units_in(record.job_memory.limit_bytes)
            .or(step_units)
            .unwrap_or(1);
        let most_bytes = (record
            .site
            .as_ref()
            .and_then(|it| it.partition?.max_node_bytes))
        .filter(|it| Some(*it) > record.job_memory.limit_bytes);
        let wanted = MemoryRequest {
            per: step_units.and(form).map_or(MemoryUnit::Node, |it| it.per),
            bytes: round_request(self.allowing(limit_bytes).div_ceil(step_units.unwrap_or(1)))
                .min(most_bytes.map_or(u64::MAX, |it| (it / job_units / MIB).max(1) * MIB)),
        };
        let option = match record.origin {
            Origin::Run if wanted.per == MemoryUnit::Node => wanted.option().replace('=', " "),
            _ if sets_own_memory(record) => wanted.option() + " on its srun",
            _ => wanted.option(),
        };
        (wanted.bytes.saturating_mul(job_units), option)
    }
}
